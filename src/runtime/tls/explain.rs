//! Says in an operator's words why a certificate or a handshake was refused.

use std::{
    io,
    time::{Duration, UNIX_EPOCH},
};

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, pki_types::UnixTime};

const SAME_ON_BOTH: &str = "give both sides certificates (`security.certs`, `--certs`), or neither";
const USES: &str = "a server needs a `node` certificate for server and client use, and a client one for client use";

/// What is wrong with a certificate, to follow the words "the certificate".
pub(super) fn fault(error: &CertificateError) -> String {
    use CertificateError::*;
    match error {
        ExpiredContext { not_after, .. } => format!("expired at {}: issue a new one", date(*not_after)),
        NotValidYetContext { not_before, .. } => {
            format!("is not valid until {}: check the clocks of this host and the issuer", date(*not_before))
        }
        // A CA of the same name but with another key shows as a bad signature.
        UnknownIssuer | BadSignature => {
            "is foreign, not issued by a trusted CA: issue it from this cluster's CA, or add its CA to ca.pem".into()
        }
        ApplicationVerificationFailure => {
            "lacks the role that it needs: OU=quorate-node for a server; that, -admin, -write or -read for a caller"
                .into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => format!("is not meant for this use: {USES}"),
        other => format!("is unusable ({other}): issue an X.509 version 3 certificate that is not itself a CA"),
    }
}

/// `PermissionDenied` if a certificate is at fault, and otherwise `InvalidData`.
pub(super) fn failure(error: &Error, handshaking: bool) -> io::Error {
    let denied = |text: String| io::Error::new(io::ErrorKind::PermissionDenied, text);
    let refused = |why: &str| denied(format!("the peer refused our certificate {why}"));
    let invalid = |text: String| io::Error::new(io::ErrorKind::InvalidData, text);
    match error {
        Error::InvalidCertificate(error) => denied(format!("the peer's certificate {}", fault(error))),
        Error::NoCertificatesPresented => {
            denied("the peer's certificate is missing: give it a folder made by `quorate certs`".into())
        }
        Error::AlertReceived(AlertDescription::CertificateExpired) => {
            refused("as expired or not yet valid: issue a new one, or correct the clocks")
        }
        Error::AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError) => refused(
            "as foreign, not issued by a CA that it trusts: use one from the peer's CA, or add ours to its ca.pem",
        ),
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            refused("as missing: use a folder made by `quorate certs`")
        }
        Error::AlertReceived(AlertDescription::AccessDenied | AlertDescription::UnsupportedCertificate) => {
            refused(&format!("for its role or use: {USES}"))
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion)
            if handshaking =>
        {
            invalid(format!("the peer speaks plaintext and we speak TLS: {SAME_ON_BOTH}"))
        }
        other => invalid(format!("TLS failed: {other}")),
    }
}

/// A server that we dialled hung up on our first message.
pub(super) fn no_answer(kind: io::ErrorKind) -> io::Error {
    let cause = "the peer closed the connection without answering our TLS handshake";
    io::Error::new(kind, format!("{cause}: if it speaks plaintext, {SAME_ON_BOTH}"))
}

fn date(time: UnixTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}
