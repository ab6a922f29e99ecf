//! Joins bytes in a buffer that the caller provides.

use core::ffi::CStr;

pub struct Text<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Text<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// Appends as much as fits.
    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        self.fill(|room| room.iter_mut().zip(bytes).map(|(cell, &byte)| *cell = byte).count())
    }

    pub fn push_decimal(&mut self, number: u32) -> &mut Self {
        if number >= 10 {
            self.push_decimal(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    /// Lets `write` fill the start of the free room. It returns how many bytes it has written.
    pub fn fill(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> &mut Self {
        self.length += write(&mut self.buffer[self.length..]);
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Appends a NUL, and returns the whole string. Returns `None` if it did not fit.
    pub fn terminated(&mut self) -> Option<&CStr> {
        CStr::from_bytes_with_nul(self.push(b"\0").bytes()).ok()
    }
}
