//! The role that a certificate carries.

use std::{collections::BTreeSet, fmt, str::FromStr};

use x509_parser::parse_x509_certificate;

/// What the holder of a certificate may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Reads, watches and joins as a client.
    Read,
    /// Also writes, locks and sends events.
    Write,
    /// Also changes settings and placement.
    Admin,
    /// A server: also votes, publishes, and acts for others.
    Node,
}

impl Role {
    const NAMES: [(Self, &str); 4] =
        [(Self::Read, "read"), (Self::Write, "write"), (Self::Admin, "admin"), (Self::Node, "node")];

    /// The subject's organisational unit that grants this role. The prefix keeps a company CA's own `OU=admin` from
    /// granting anything.
    pub(crate) fn unit(self) -> String {
        format!("quorate-{self}")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Role {
    type Err = RoleError;

    fn from_str(text: &str) -> Result<Self, RoleError> {
        let found = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|(role, _)| *role).ok_or(RoleError::Unknown)
    }
}

/// Why a certificate or a word gives no role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RoleError {
    /// The bytes are not a certificate.
    #[error("it is not an X.509 certificate")]
    Malformed,
    /// The certificate has no role, or several.
    #[error(
        "its subject needs exactly one role, as OU=quorate-node, OU=quorate-admin, OU=quorate-write or OU=quorate-read"
    )]
    NotExactlyOne,
    /// The word is not a role.
    #[error("the roles are read, write, admin and node")]
    Unknown,
}

/// The role in a DER certificate. It means something only once the certificate has been verified.
pub fn role_of(certificate: &[u8]) -> Result<Role, RoleError> {
    let (_, certificate) = parse_x509_certificate(certificate).map_err(|_| RoleError::Malformed)?;
    let units: BTreeSet<_> =
        certificate.subject().iter_organizational_unit().filter_map(|unit| unit.as_str().ok()).collect();
    let mut roles = Role::NAMES.iter().map(|(role, _)| *role).filter(|role| units.contains(role.unit().as_str()));
    match (roles.next(), roles.next()) {
        (Some(role), None) => Ok(role),
        _ => Err(RoleError::NotExactlyOne),
    }
}
