//! Clears a new block of what its memory held before. An old pointer in a part that the program never writes
//! would keep a lost block alive.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr;

use crate::os::sys;

const WORD: usize = size_of::<usize>();

/// Zeroes the whole words of a range. It writes to no page that has only zeros, and stops at the first whole
/// page like that: the memory from there on has probably never been touched, and reading it would fault it
/// in.
///
/// # Safety
/// The range must be part of a block that the program has not been given yet, with no contents that it expects.
pub unsafe fn clear(range: Range<usize>) {
    let page = sys::page_size();
    let end = range.end / WORD * WORD;
    let mut start = range.start.next_multiple_of(WORD);
    while start < end {
        let end_in_page = end.min((start + 1).next_multiple_of(page));
        // SAFETY: these are aligned words within the range, which the caller promises may be overwritten.
        let was_blank = unsafe { clear_words(start..end_in_page) };
        if was_blank && end_in_page - start == page {
            return;
        }
        start = end_in_page;
    }
}

/// Returns whether all the words were zero already.
///
/// # Safety
/// The range must consist of aligned words that may be overwritten.
unsafe fn clear_words(range: Range<usize>) -> bool {
    let mut any_bits = 0;
    for address in range.step_by(WORD) {
        let place = ptr::with_exposed_provenance_mut::<usize>(address);
        // SAFETY: the word is aligned, and within the block. Volatile accesses never become a call of `memset`,
        // which would change vector registers that the loader's callers rely on.
        unsafe {
            let word = place.read_volatile();
            any_bits |= word;
            // A word of eight equal bytes is no pointer, and may be a fill that the user has asked the
            // allocator for.
            if word != word.rotate_left(8) {
                place.write_volatile(0);
            }
        }
    }
    any_bits == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINTER: usize = 0x7f12_3456_7890;

    fn clear_part(words: &mut [usize], bytes: Range<usize>) {
        let start = words.as_mut_ptr().expose_provenance();
        // SAFETY: each test stays within its words.
        unsafe { clear(start + bytes.start..start + bytes.end) };
    }

    #[test]
    fn only_whole_words_are_cleared_and_a_fill_stays() {
        let fill = usize::from_ne_bytes([0xa5; WORD]);
        let mut words = [POINTER, POINTER, fill, 0, 1, POINTER];
        clear_part(&mut words, 1..6 * WORD - 1);
        assert_eq!(words, [POINTER, 0, fill, 0, 0, POINTER]);
    }

    #[test]
    fn nothing_past_a_blank_page_is_looked_at() {
        let per_page = sys::page_size() / WORD;
        let mut words = vec![POINTER; 6 * per_page];
        words[2 * per_page..4 * per_page].fill(0);
        clear_part(&mut words, 0..6 * per_page * WORD);
        assert!(words[..4 * per_page].iter().all(|&word| word == 0));
        assert_eq!(words.last(), Some(&POINTER));
    }
}
