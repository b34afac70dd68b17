//! Cuts the debugger's bytes into packets, and parses those that we look at before gdbstub does.

const INTERRUPT: u8 = 3;
/// `#` and two digits.
const TRAILER: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Request<'a> {
    /// `QStartNoAckMode`.
    NoAcknowledgements,
    /// `qHostInfo`, which only LLDB sends.
    HostInfo,
    /// `qSupported`, with what the debugger says of itself.
    Supported { multiprocess: bool, reads_xml: bool },
    /// `qXfer:features:read`.
    TargetDescription,
    /// `?`.
    StopReason,
    /// `qSymbol:VALUE:NAME`, with the name still in hexadecimal. With neither, the debugger offers to look symbols up.
    Symbol { value: Option<u64>, name: &'a str },
    /// `qGetTLSAddr:THREAD,OFFSET,LINK_MAP`.
    ThreadLocal { thread: i32, offset: u64, link_map: u64 },
    /// `Z3` or `z3`.
    ReadWatchpoint,
    /// `c`, with no address.
    Continue,
    /// `k`.
    Kill,
}

/// Removes the first whole packet, or interrupt byte. Acknowledgements are dropped: the transport is reliable.
pub fn take(received: &mut Vec<u8>) -> Option<Vec<u8>> {
    received.drain(..memchr::memchr2(b'$', INTERRUPT, received).unwrap_or(received.len()));
    let length = if *received.first()? == INTERRUPT { 1 } else { memchr::memchr(b'#', received)? + TRAILER };
    (length <= received.len()).then(|| received.drain(..length).collect())
}

/// Gives `None` for a packet that is gdbstub's alone, and for a malformed one.
pub fn parse(packet: &[u8]) -> Option<Request<'_>> {
    let body = str::from_utf8(packet.get(1..packet.len().checked_sub(TRAILER)?)?).ok()?;
    let (name, arguments) = body.split_once([':', ',']).unwrap_or((body, ""));
    Some(match name {
        "QStartNoAckMode" => Request::NoAcknowledgements,
        "qHostInfo" => Request::HostInfo,
        "qSupported" => Request::Supported {
            multiprocess: arguments.contains("multiprocess+"),
            // A GDB that was built without expat leaves this out.
            reads_xml: arguments.contains("xmlRegisters="),
        },
        "qXfer" if arguments.starts_with("features:read:") => Request::TargetDescription,
        "?" => Request::StopReason,
        "qSymbol" => {
            let (value, name) = arguments.split_once(':').unwrap_or_default();
            Request::Symbol { value: number(value), name }
        }
        "qGetTLSAddr" => {
            let [thread, offset, link_map] = arguments.split(',').collect::<Vec<_>>()[..] else { return None };
            // The thread may be written `pPROCESS.THREAD`.
            let thread = number(thread.rsplit('.').next()?)?.try_into().ok()?;
            Request::ThreadLocal { thread, offset: number(offset)?, link_map: number(link_map)? }
        }
        "Z3" | "z3" => Request::ReadWatchpoint,
        "c" => Request::Continue,
        "k" => Request::Kill,
        _ => return None,
    })
}

fn number(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_found_however_the_bytes_arrive() {
        let stream = b"+$g#67-\x03noise$X0,1:\x03#00$m";
        for piece in 1..=stream.len() {
            let (mut received, mut packets) = (Vec::new(), Vec::new());
            for bytes in stream.chunks(piece) {
                received.extend(bytes);
                packets.extend(std::iter::from_fn(|| take(&mut received)));
            }
            assert_eq!(packets, [&b"$g#67"[..], b"\x03", b"$X0,1:\x03#00"]);
            assert_eq!(received, b"$m");
        }
    }
}
