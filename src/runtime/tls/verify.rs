//! Which certificates are accepted, in each direction.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{Role, role_of};

/// The usual checks of a chain, and then of the role.
#[derive(Debug)]
pub(super) struct Verifier {
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
    standard: Arc<dyn ClientCertVerifier>,
}

impl Verifier {
    pub fn new(roots: RootCertStore, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let roots = Arc::new(roots);
        let standard = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|error| Error::General(error.to_string()))?;
        Ok(Self { roots, provider, standard })
    }

    /// Host names are not checked. Servers are dialled at addresses learned from peers and seed providers, which
    /// change as pods and instances are replaced, and a server's identity is its node id. Nor would a check add
    /// anything: every `node` certificate is trusted with the whole state, wherever its holder listens. What must be
    /// ruled out is a client, or another service of the same CA, posing as a server, and the role does that.
    pub fn verify_node(&self, leaf: &CertificateDer, chain: &[CertificateDer], now: UnixTime) -> Result<(), Error> {
        let algorithms = self.provider.signature_verification_algorithms.all;
        let parsed = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, algorithms)?;
        match role_of(leaf) {
            Ok(Role::Node) => Ok(()),
            _ => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }
}

/// The methods that the two traits share, and in which we differ from the standard in nothing.
macro_rules! standard_signatures {
    ($($method:ident),+) => {
        $(fn $method(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.standard.$method(message, certificate, signature)
        })+

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.standard.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_node(leaf, chain, now).map(|()| ServerCertVerified::assertion())
    }

    standard_signatures!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.standard.verify_client_cert(leaf, chain, now)?;
        role_of(leaf).map_err(|_| CertificateError::ApplicationVerificationFailure)?;
        Ok(verified)
    }

    standard_signatures!(verify_tls12_signature, verify_tls13_signature);
}
