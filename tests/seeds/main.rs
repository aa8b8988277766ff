//! The seed providers, against mocks on loopback. The addresses that they find are compared, never dialled.

#[cfg(feature = "cloud")]
mod azure;
#[cfg(feature = "cloud")]
mod cloud;
#[cfg(feature = "dns")]
mod dns;
#[cfg(feature = "dns")]
mod dns_mock;
#[cfg(feature = "cloud")]
mod ec2;
mod file;
#[cfg(feature = "cloud")]
mod gce;
mod hosts;
#[cfg(feature = "cloud")]
mod http_mock;
#[cfg(feature = "cloud")]
mod moto;
mod rig;
mod rounds;
