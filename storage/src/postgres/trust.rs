//! Which certificate of a server is believed.
//!
//! rustls decides, as it does for the web. An operator's own authority also vouches for what PostgreSQL's manual has
//! people make with `openssl`, which libpq accepts and the web does not: a certificate that is its own authority,
//! one of X.509 version 1, and one that has its host only as its common name.

use std::time::Duration;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, TbsCertificate, Version,
    der::{Decode, Encode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use super::settings::SslMode;

#[derive(Debug)]
pub(super) struct Trust {
    mode: SslMode,
    roots: RootCertStore,
    /// The operator's authorities. If there are any, they are all of `roots`.
    own: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(
        mode: SslMode,
        own: Vec<CertificateDer<'static>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        if own.is_empty() {
            roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        for authority in &own {
            roots.add(authority.clone())?;
        }
        Ok(Self { mode, roots, own, algorithms })
    }

    fn check_issuer(&self, leaf: &CertificateDer, chain: &[CertificateDer], now: UnixTime) -> Result<(), Error> {
        let by_web_rules = ParsedCertificate::try_from(leaf).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)
        });
        let Err(error) = by_web_rules else { return Ok(()) };
        let Ok(certificate) = Certificate::from_der(leaf) else { return Err(error) };
        let fields = &certificate.tbs_certificate;
        let is_version_1 = fields.version == Version::V1;
        if self.own.iter().any(|authority| authority == leaf) || is_version_1 && self.is_signed_by_own(&certificate) {
            check_dates(fields, now)
        } else if is_version_1 || fields.issuer == fields.subject {
            // rustls objects to the form of these, which would hide that the cure is to name their authority.
            Err(CertificateError::UnknownIssuer.into())
        } else {
            Err(error)
        }
    }

    fn is_signed_by_own(&self, certificate: &Certificate) -> bool {
        let Ok(message) = certificate.tbs_certificate.to_der() else { return false };
        let signature = certificate.signature.raw_bytes();
        // Nothing here applies constraints, so an authority that has any does not count.
        let mut authorities = self.roots.roots.iter().filter(|authority| authority.name_constraints.is_none());
        !self.own.is_empty()
            && authorities.any(|authority| {
                is_signed(&webpki::spki_for_anchor(authority), self.algorithms.all, &message, signature)
            })
    }

    fn check_name(&self, leaf: &CertificateDer, name: &ServerName) -> Result<(), Error> {
        let error = match ParsedCertificate::try_from(leaf).map(|parsed| verify_server_name(&parsed, name)) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error,
            Err(_) => CertificateError::NotValidForName.into(),
        };
        let is_unconstrained = self.roots.roots.iter().all(|authority| authority.name_constraints.is_none());
        let is_common_name =
            Certificate::from_der(leaf).is_ok_and(|leaf| has_only_common_name(&leaf.tbs_certificate, name));
        if !self.own.is_empty() && is_unconstrained && is_common_name { Ok(()) } else { Err(error) }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.mode {
            SslMode::NoVerify => {}
            SslMode::VerifyCa => self.check_issuer(leaf, chain, now)?,
            SslMode::VerifyFull | SslMode::Disable => {
                self.check_issuer(leaf, chain, now)?;
                self.check_name(leaf, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(leaf)?;
        let mut schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if schemes.any(|(_, algorithms)| is_signed(&key, algorithms, message, signed.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(leaf)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Only the reader of authorities takes a certificate of any version.
fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let fields = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&fields))
}

fn is_signed(
    key: &SubjectPublicKeyInfoDer,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    webpki::RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), Error> {
    let now = Duration::from_secs(now.as_secs());
    if now < fields.validity.not_before.to_unix_duration() {
        Err(CertificateError::NotValidYet.into())
    } else if now > fields.validity.not_after.to_unix_duration() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// As for libpq, the common name counts only where no other name of a host is listed.
fn has_only_common_name(fields: &TbsCertificate, name: &ServerName) -> bool {
    let is_host = |other: &GeneralName| matches!(other, GeneralName::DnsName(_) | GeneralName::IpAddress(_));
    let lists_hosts = match fields.get::<SubjectAltName>() {
        Ok(None) => false,
        Ok(Some((_, others))) => others.0.iter().any(is_host),
        Err(_) => true,
    };
    let attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let mut common_names = attributes.filter(|attribute| attribute.oid == COMMON_NAME);
    !lists_hosts && common_names.any(|common| common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use rustls::{crypto::aws_lc_rs, pki_types::pem::PemObject};

    use super::*;

    /// Self-signed for the common name db.test, and good from the end of 2026 to the end of 2036.
    const CERTIFICATE: &str = "\
-----BEGIN CERTIFICATE-----
MIIBBjCBuaADAgECAhQ/jY6P82Z/aBh1gPErjiN6sfIR1TAFBgMrZXAwEjEQMA4G
A1UEAwwHZGIudGVzdDAeFw0yNjEyMzAwNTMwMDhaFw0zNjEyMjcwNTMwMDhaMBIx
EDAOBgNVBAMMB2RiLnRlc3QwKjAFBgMrZXADIQAZNckaunhk5RQd0sLrRLjy54Po
dRa3oXWLnn3foO5sqaMhMB8wHQYDVR0OBBYEFIk25nRU8LOCNelHwCcSq1q6M7cJ
MAUGAytlcANBAL8lXTpNXSVL1DH2pV4JrEDSOLcGj8aShE+2kADYuqG8YGn8rUM1
1BCfD13J4WcJjQ1D0G6CDf2pEUjaTdlnRww=
-----END CERTIFICATE-----";

    fn certificate() -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(CERTIFICATE.as_bytes()).unwrap()
    }

    fn trust(own: Vec<CertificateDer<'static>>) -> Trust {
        Trust::new(SslMode::VerifyFull, own, aws_lc_rs::default_provider().signature_verification_algorithms).unwrap()
    }

    #[test]
    fn an_authority_that_is_given_replaces_the_public_ones() {
        assert_eq!(trust(Vec::new()).roots.len(), webpki_roots::TLS_SERVER_ROOTS.len());
        assert_eq!(trust(vec![certificate()]).roots.len(), 1);
    }

    #[test]
    fn a_self_signed_certificate_holds_only_if_it_is_given_in_date_and_for_its_name() {
        let check = |own, name: &str, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_hours((year - 1970) * 8766));
            trust(own).verify_server_cert(&certificate(), &[], &name.try_into().unwrap(), &[], now).err()
        };
        assert_eq!(check(vec![certificate()], "DB.test", 2030), None);
        assert_eq!(check(Vec::new(), "db.test", 2030), Some(CertificateError::UnknownIssuer.into()));
        assert_eq!(check(vec![certificate()], "db.test", 2020), Some(CertificateError::NotValidYet.into()));
        assert_eq!(check(vec![certificate()], "db.test", 2040), Some(CertificateError::Expired.into()));
        assert!(check(vec![certificate()], "other.test", 2030).is_some());
    }
}
