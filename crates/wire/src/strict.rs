//! The rules for a client's control packets that the codec lets pass, or gives the wrong reason for.

use super::fault::Fault;
use super::reader::{REASON_STRING, Reader, SERVER_REFERENCE, SESSION_EXPIRY, SUBSCRIPTION_ID};
use super::version::Version;

const PUBACK: u8 = 4;
const PUBCOMP: u8 = 7;
const SUBSCRIBE: u8 = 8;
const UNSUBSCRIBE: u8 = 10;
const PINGREQ: u8 = 12;
const DISCONNECT: u8 = 14;

pub(super) fn check(packet_type: u8, mut body: Reader<'_>, version: Version) -> Result<(), Fault> {
    match packet_type {
        PUBACK..=PUBCOMP => body.packet_id().and_then(|_| ending(body, &[REASON_STRING], version)),
        DISCONNECT => ending(body, &[REASON_STRING, SESSION_EXPIRY, SERVER_REFERENCE], version),
        SUBSCRIBE | UNSUBSCRIBE => filters(body, packet_type == SUBSCRIBE, version),
        PINGREQ => body.end(),
        _ => Ok(()),
    }
}

/// MQTT 5.0's reason code and properties, which may be left out from the end.
fn ending(mut rest: Reader<'_>, allowed: &[u8], version: Version) -> Result<(), Fault> {
    if version == Version::V5 && rest.array::<1>().is_ok() && !rest.0.is_empty() {
        rest.properties(version)?.for_each_property(allowed, drop)?;
    }
    rest.end()
}

fn filters(mut body: Reader<'_>, has_options: bool, version: Version) -> Result<(), Fault> {
    body.packet_id()?;
    let allowed = if has_options { &[SUBSCRIPTION_ID][..] } else { &[] };
    body.properties(version)?.for_each_property(allowed, drop)?;
    if body.0.is_empty() {
        return Err(Fault::protocol("a topic filter is missing"));
    }
    while !body.0.is_empty() {
        body.text()?;
        let [options] = if has_options { body.array()? } else { [0] };
        if options > if version == Version::V5 { 0x3f } else { 2 } {
            return Err(Fault::malformed("a subscription's reserved bits are set"));
        } else if options & 3 == 3 || options >> 4 == 3 {
            return Err(Fault::protocol("a subscription's QoS or Retain Handling is 3"));
        }
    }
    Ok(())
}
