//! From the bytes that a terminal sends to what they ask of the view.

/// What a key press asks of the live terminal panel of `--view`. A number says by how many rows, pages or properties to
/// move, and is negative for backwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Rows(isize),
    Pages(isize),
    Properties(isize),
    History,
    Close,
}

const ESCAPE: u8 = 0x1b;

/// Decodes the bytes in `typed`, which come from the terminal, into key presses, and removes them. An incomplete escape
/// sequence at the end stays in `typed` until the rest of it arrives.
pub fn take(typed: &mut Vec<u8>) -> Vec<Key> {
    let mut keys = Vec::new();
    let mut rest = &typed[..];
    loop {
        let length = match rest {
            [] | [ESCAPE] => break,
            [ESCAPE, b'[' | b'O', tail @ ..] => match tail.iter().position(|byte| !(b' '..=b'?').contains(byte)) {
                Some(parameters) => 3 + parameters,
                None => break,
            },
            _ => 1,
        };
        let (sequence, after) = rest.split_at(length);
        keys.extend(meaning(sequence));
        rest = after;
    }
    *typed = rest.to_vec();
    keys
}

fn meaning(sequence: &[u8]) -> Option<Key> {
    Some(match sequence {
        b"k" | [ESCAPE, _, b'A'] => Key::Rows(-1),
        b"j" | [ESCAPE, _, b'B'] => Key::Rows(1),
        b"g" | b"\x1b[1~" | [ESCAPE, _, b'H'] => Key::Rows(isize::MIN),
        b"G" | b"\x1b[4~" | [ESCAPE, _, b'F'] => Key::Rows(isize::MAX),
        b"b" | b"\x1b[5~" => Key::Pages(-1),
        b" " | b"\x1b[6~" => Key::Pages(1),
        b"\t" | [ESCAPE, _, b'C'] => Key::Properties(1),
        [ESCAPE, _, b'D' | b'Z'] => Key::Properties(-1),
        b"\n" | b"\r" => Key::History,
        b"q" => Key::Close,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_may_be_cut_anywhere_and_an_unknown_one_is_skipped_whole() {
        let bytes = b"\x1b[B\x1b[1;5qj\x1bOA\x1b[6~\x1bq";
        for cut in 0..bytes.len() {
            let mut typed = bytes[..cut].to_vec();
            let mut keys = take(&mut typed);
            typed.extend(&bytes[cut..]);
            keys.extend(take(&mut typed));
            assert_eq!(keys, [Key::Rows(1), Key::Rows(1), Key::Rows(-1), Key::Pages(1), Key::Close]);
        }
    }
}
