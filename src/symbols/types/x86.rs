//! Follows a call's result through the few x86-64 instructions after it.
//!
//! Only plain moves and tests are understood. Anything else ends the trail, which costs a name at
//! worst.

/// A register, by its DWARF number.
pub type Register = u16;

const RAX: Register = 0;
pub const RBP: Register = 6;
/// DWARF's number for each register, by its number in instructions.
const DWARF_NUMBERS: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const MAX_INSTRUCTIONS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register(Register),
    /// At an offset from where a register points.
    Memory(Register, i64),
    Global(u64),
}

/// Somewhere that the result is, once the instruction at `from` is reached.
#[derive(Debug, PartialEq, Eq)]
pub struct Stop {
    pub from: u64,
    pub place: Place,
    /// Where the register of a [`Place::Memory`] was just loaded from.
    pub base_from: Option<Place>,
}

enum Instruction {
    Move { from: Place, to: Place },
    Overwrite(Place),
    Harmless,
}

/// Decodes the instruction at `address`, and gives its length.
fn decode(code: &[u8], address: u64) -> Option<(Instruction, usize)> {
    let rex = code.first().copied().filter(|byte| byte & 0xf0 == 0x40);
    let (start, rex) = (usize::from(rex.is_some()), rex.unwrap_or(0));
    let register = |number: u8, bit: u8| DWARF_NUMBERS[usize::from(number & 7 | (rex >> bit & 1) << 3)];
    let opcode = *code.get(start)?;
    let immediate = match (opcode, *code.get(start + 1)?) {
        // A check for null branches away, and the result stays on the straight path.
        (0x74 | 0x75, _) => return Some((Instruction::Harmless, start + 2)),
        (0x0f, 0x84 | 0x85) => return Some((Instruction::Harmless, start + 6)),
        (0xb8..=0xbf, _) if rex & 8 == 0 => {
            return Some((Instruction::Overwrite(Place::Register(register(opcode, 0))), start + 5));
        }
        (0x31 | 0x63 | 0x85 | 0x89 | 0x8b | 0x8d, _) => 0,
        (0xc7, _) => 4,
        _ => return None,
    };
    let operands = code[start + 1];
    let (mode, mut base, mut length) = (operands >> 6, operands & 7, start + 2);
    let relative = mode == 0 && base == 5;
    if mode != 3 && base == 4 {
        let scaled = *code.get(length)?;
        if scaled >> 3 & 7 != 4 || rex & 2 != 0 || mode == 0 && scaled & 7 == 5 {
            return None;
        }
        (base, length) = (scaled & 7, length + 1);
    }
    let (offset, width) = match mode {
        1 => (i64::from(*code.get(length)? as i8), 1),
        _ if mode == 2 || relative => (i64::from(i32::from_le_bytes(*code.get(length..)?.first_chunk()?)), 4),
        _ => (0, 0),
    };
    length += width + immediate;
    let first = Place::Register(register(operands >> 3, 2));
    let second = match mode {
        3 => Place::Register(register(base, 0)),
        _ if relative => Place::Global(address.wrapping_add(length as u64).wrapping_add_signed(offset)),
        _ => Place::Memory(register(base, 0), offset),
    };
    let instruction = match (opcode, rex & 8 != 0) {
        (0x85, _) => Instruction::Harmless,
        (0x89, true) => Instruction::Move { from: first, to: second },
        (0x8b, true) => Instruction::Move { from: second, to: first },
        (0x31 | 0x89 | 0xc7, _) => Instruction::Overwrite(second),
        _ => Instruction::Overwrite(first),
    };
    Some((instruction, length))
}

/// Where a call's result goes. `code` begins at the return address.
pub fn trail(mut code: &[u8], mut address: u64) -> Vec<Stop> {
    let mut stops = vec![Stop { from: address, place: Place::Register(RAX), base_from: None }];
    let mut holders = vec![RAX];
    let mut loaded_from = [None; 16];
    for _ in 0..MAX_INSTRUCTIONS {
        let Some((instruction, length)) = decode(code, address) else { break };
        (code, address) = (code.get(length..).unwrap_or_default(), address.wrapping_add(length as u64));
        let (from, to) = match instruction {
            Instruction::Move { from, to } => (Some(from), Some(to)),
            Instruction::Overwrite(to) => (None, Some(to)),
            Instruction::Harmless => (None, None),
        };
        let carries = matches!(from, Some(Place::Register(register)) if holders.contains(&register));
        match to {
            Some(Place::Register(register)) => {
                holders.retain(|&holder| holder != register);
                holders.extend(carries.then_some(register));
                loaded_from[usize::from(register)] = from;
            }
            Some(place @ Place::Memory(base, _)) if carries => {
                stops.push(Stop { from: address, place, base_from: loaded_from[usize::from(base)] });
            }
            Some(place) if carries => stops.push(Stop { from: address, place, base_from: None }),
            _ => {}
        }
        let held = holders.iter().map(|&holder| Stop {
            from: address,
            place: Place::Register(holder),
            base_from: None,
        });
        stops.extend(held);
    }
    stops
}

/// Where the direct call that `code` begins with leads.
pub fn call_target(code: &[u8], address: u64) -> Option<u64> {
    let &[0xe8, a, b, c, d] = code.first_chunk()? else { return None };
    Some(address.wrapping_add_signed(5 + i64::from(i32::from_le_bytes([a, b, c, d]))))
}

fn after_landing_pad(code: &[u8]) -> &[u8] {
    code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code)
}

/// The slot in the global offset table through which a PLT stub jumps.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    let jump = after_landing_pad(code);
    let jump = jump.strip_prefix(b"\xf2").unwrap_or(jump);
    let &[0xff, 0x25, a, b, c, d] = jump.first_chunk()? else { return None };
    let end = address.wrapping_add((code.len() - jump.len() + 6) as u64);
    Some(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

/// Whether a function begins with `push %rbp; mov %rsp, %rbp`.
pub fn keeps_frame_pointer(code: &[u8]) -> bool {
    after_landing_pad(code).starts_with(b"\x55\x48\x89\xe5")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trail_follows_the_result_and_not_its_register() {
        let code = [
            0x48, 0x89, 0xc2, // mov %rax, %rdx
            0x48, 0x8b, 0x45, 0xf8, // mov -8(%rbp), %rax
            0x48, 0x89, 0x50, 0x10, // mov %rdx, 16(%rax)
            0x48, 0x89, 0x43, 0x08, // mov %rax, 8(%rbx)
        ];
        let stores: Vec<_> =
            trail(&code, 100).into_iter().filter(|stop| !matches!(stop.place, Place::Register(_))).collect();
        assert_eq!(
            stores,
            [Stop { from: 111, place: Place::Memory(RAX, 16), base_from: Some(Place::Memory(RBP, -8)) }]
        );
    }
}
