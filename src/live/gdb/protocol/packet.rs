//! Cuts the debugger's bytes into packets, and parses those that the stub looks at before `gdbstub` does.
//!
//! A packet is `$BODY#CC`, where `CC` is a checksum in two hexadecimal digits. Between packets the debugger sends `+`
//! or `-` as acknowledgements, and the byte 3 to interrupt the target.

const INTERRUPT: u8 = 3;
/// The length of the end of a packet in GDB's remote protocol: `#` and two hexadecimal digits of checksum.
const TRAILER: usize = 3;

/// A packet of GDB's remote protocol that our stub answers itself or must take note of, rather than leave it all to the
/// `gdbstub` crate.
#[derive(Debug, PartialEq, Eq)]
pub enum KnownPacket<'a> {
    /// `QStartNoAckMode`: the debugger wants no more acknowledgements.
    NoAcknowledgements,
    /// `qHostInfo`, which only LLDB sends, and so gives it away.
    HostInfo,
    /// `qSupported`, in which the debugger lists its own features.
    Supported { multiprocess: bool, reads_xml: bool },
    /// `qXfer:features:read`: the debugger reads the description of the registers.
    TargetDescription,
    /// `?`: the debugger asks why the target has stopped.
    StopReason,
    /// `qSymbol:VALUE:NAME`: the debugger gives the address of a symbol, whose name is left in hexadecimal here. With
    /// neither field, the debugger offers to look symbols up.
    Symbol { value: Option<u64>, name: &'a str },
    /// `qGetTLSAddr:THREAD,OFFSET,LINK_MAP`: the debugger asks for the address of a thread-local variable.
    ThreadLocal { thread: i32, offset: u64, link_map: u64 },
    /// `Z3` or `z3`: the debugger inserts or removes a watchpoint for reads alone.
    ReadWatchpoint,
    /// `c` with no address: the debugger continues the target.
    Continue,
    /// `k`: the debugger kills the target.
    Kill,
}

/// Takes the first whole packet, or interrupt byte, out of `received`. Acknowledgements before it are dropped, since
/// the transport is reliable.
pub fn take(received: &mut Vec<u8>) -> Option<Vec<u8>> {
    received.drain(..memchr::memchr2(b'$', INTERRUPT, received).unwrap_or(received.len()));
    let length = if *received.first()? == INTERRUPT { 1 } else { memchr::memchr(b'#', received)? + TRAILER };
    (length <= received.len()).then(|| received.drain(..length).collect())
}

/// Parses a whole `packet`. Returns `None` for one that only `gdbstub` needs to see, and for a malformed one.
pub fn parse(packet: &[u8]) -> Option<KnownPacket<'_>> {
    let body = str::from_utf8(packet.get(1..packet.len().checked_sub(TRAILER)?)?).ok()?;
    let (name, arguments) = body.split_once([':', ',']).unwrap_or((body, ""));
    Some(match name {
        "QStartNoAckMode" => KnownPacket::NoAcknowledgements,
        "qHostInfo" => KnownPacket::HostInfo,
        "qSupported" => KnownPacket::Supported {
            multiprocess: arguments.contains("multiprocess+"),
            // A GDB that was built without the XML library expat leaves this feature out.
            reads_xml: arguments.contains("xmlRegisters="),
        },
        "qXfer" if arguments.starts_with("features:read:") => KnownPacket::TargetDescription,
        "?" => KnownPacket::StopReason,
        "qSymbol" => {
            let (value, name) = arguments.split_once(':').unwrap_or_default();
            KnownPacket::Symbol { value: number(value), name }
        }
        "qGetTLSAddr" => {
            let [thread, offset, link_map] = arguments.split(',').collect::<Vec<_>>()[..] else { return None };
            // The thread may be written `pPROCESS.THREAD`.
            let thread = number(thread.rsplit('.').next()?)?.try_into().ok()?;
            KnownPacket::ThreadLocal { thread, offset: number(offset)?, link_map: number(link_map)? }
        }
        "Z3" | "z3" => KnownPacket::ReadWatchpoint,
        "c" => KnownPacket::Continue,
        "k" => KnownPacket::Kill,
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
