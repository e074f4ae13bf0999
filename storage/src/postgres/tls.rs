//! TLS to Postgres. OpenSSL makes the connection and judges the server's certificate, as it does for libpq.
//!
//! PostgreSQL's manual has people make certificates that the web's rules refuse: one that is its own authority, one of
//! X.509 version 1, and one that has its host only as its common name. Of the libraries, only OpenSSL takes them.
//!
//! - sqlx's rustls refuses all three, and trusts every public authority beside `cacert`.
//! - sqlx's native-tls trusts the system's authorities beside `cacert`, reads only the first certificate of a bundle
//!   such as that of RDS, and on macOS is not OpenSSL.
//! - The system's OpenSSL needs its headers and `pkg-config`, which a C compiler does not bring along.
//!
//! So OpenSSL is built from source. That takes 2.5 processor-minutes, and the `make` and `perl` that come with the
//! compiler's usual packages. `OPENSSL_NO_VENDOR=1` links the system's instead.

use std::{io, pin::Pin};

use openssl::{
    error::ErrorStack,
    nid::Nid,
    pkey::PKey,
    ssl::{Ssl, SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode, SslVersion},
    x509::{
        X509, X509StoreContextRef, X509VerifyResult,
        store::{X509Store, X509StoreBuilder},
        verify::X509VerifyFlags,
    },
};
use openssl_sys::{
    X509_V_ERR_CERT_HAS_EXPIRED, X509_V_ERR_CERT_NOT_YET_VALID, X509_V_ERR_HOSTNAME_MISMATCH,
    X509_V_ERR_IP_ADDRESS_MISMATCH,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_openssl::SslStream;

use super::settings::{ClientIdentity, Settings, SslMode};

/// This message holds its own length, and the code that asks for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// Newer releases of OpenSSL give this reason when the server closes the connection, and older ones give none.
const SSL_R_UNEXPECTED_EOF_WHILE_READING: i32 = 294;
pub(super) const HANDSHAKE_CURE: &str = "Check the server's TLS settings, and storage.client_certificate";

pub(super) struct Tls {
    connector: SslConnector,
    settings: Settings,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let failed = |error: ErrorStack| format!("cannot set up TLS: {error}");
        let authorities = match &settings.ca_certificate {
            Some(pem) => certificates(pem, "storage.cacert")?,
            None => public_authorities().map_err(failed)?,
        };
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(failed)?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(failed)?;
        // This replaces the system's authorities, which the builder starts with.
        builder.set_cert_store(store_of(authorities).map_err(failed)?);
        if let Some(identity) = &settings.client_identity {
            identify(&mut builder, identity)?;
        }
        let tls = Self { connector: builder.build(), settings: settings.clone() };
        let name = settings.server_name();
        tls.session()
            .map_err(|_| format!("{name:?} is not a name that a certificate can carry: set storage.tls_servername"))?;
        Ok(tls)
    }

    /// Asks Postgres for TLS, and shakes hands.
    pub async fn upgrade(&self, mut stream: TcpStream) -> io::Result<SslStream<TcpStream>> {
        stream.write_all(&SSL_REQUEST).await?;
        match stream.read_u8().await? {
            b'S' => self.shake_hands(self.session()?, stream).await,
            b'N' => Err(io::Error::other(
                "the server does not support TLS, which every sslmode but disable demands. \
                 Turn TLS on there or, on a private network, set storage.sslmode to disable",
            )),
            _ => Err(io::Error::other("it does not answer as Postgres does. Check the port in storage.uri")),
        }
    }

    fn session(&self) -> Result<Ssl, ErrorStack> {
        let (mode, name) = (self.settings.ssl_mode, self.settings.server_name());
        let mut session = self.connector.configure()?.verify_hostname(mode == SslMode::VerifyFull).into_ssl(name)?;
        if mode == SslMode::NoVerify {
            session.set_verify(SslVerifyMode::NONE);
        } else if self.settings.ca_certificate.is_some() {
            let name = name.to_owned();
            session.set_verify_callback(SslVerifyMode::PEER, move |is_valid, check| {
                is_valid || excuse_by_common_name(check, &name)
            });
        }
        Ok(session)
    }

    async fn shake_hands<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        session: Ssl,
        stream: S,
    ) -> io::Result<SslStream<S>> {
        let mut stream = SslStream::new(session, stream)?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        let verdict = stream.ssl().verify_result();
        Err(match error.into_io_error() {
            Ok(error) => error,
            Err(error) if error.ssl_error().is_none_or(is_unexpected_eof) => io::ErrorKind::UnexpectedEof.into(),
            Err(_) if verdict != X509VerifyResult::OK && self.settings.ssl_mode != SslMode::NoVerify => {
                io::Error::other(format!("invalid peer certificate: {verdict}. {}", cure(verdict, &self.settings)))
            }
            Err(error) => io::Error::other(error),
        })
    }
}

fn is_unexpected_eof(stack: &ErrorStack) -> bool {
    stack.errors().iter().any(|error| error.reason_code() == SSL_R_UNEXPECTED_EOF_WHILE_READING)
}

fn public_authorities() -> Result<Vec<X509>, ErrorStack> {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| X509::from_der(der)).collect()
}

fn store_of(authorities: Vec<X509>) -> Result<X509Store, ErrorStack> {
    let mut store = X509StoreBuilder::new()?;
    // `cacert` may hold an intermediate authority, or the server's own certificate, without the root above it.
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
    Ok(store.build())
}

fn certificates(pem: &str, key: &str) -> Result<Vec<X509>, String> {
    X509::stack_from_pem(pem.as_bytes()).ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
        format!("{key} holds no whole certificate: give all from -----BEGIN CERTIFICATE----- to its -----END line")
    })
}

fn identify(builder: &mut SslConnectorBuilder, identity: &ClientIdentity) -> Result<(), String> {
    let unusable = |error| format!("storage.client_certificate cannot be used: {error}");
    let mut chain = certificates(&identity.certificate, "storage.client_certificate")?;
    builder.set_certificate(&chain.remove(0)).map_err(unusable)?;
    chain.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer)).map_err(unusable)?;
    // Without a passphrase, OpenSSL would ask for one at the terminal.
    let key = PKey::private_key_from_pem_passphrase(identity.private_key.as_bytes(), b"");
    let key = key.map_err(|_| "storage.client_private_key is not an unencrypted RSA, ECDSA or Ed25519 key")?;
    let matched = builder.set_private_key(&key).and_then(|()| builder.check_private_key());
    matched.map_err(|_| "storage.client_private_key is not the key of storage.client_certificate".into())
}

/// Like libpq, this takes the common name of a certificate that lists no other host. OpenSSL never does so for an
/// address, and its newest releases no longer do so for a name. Every other fault stays one.
fn excuse_by_common_name(check: &mut X509StoreContextRef, host: &str) -> bool {
    let is_excused = matches!(check.error().as_raw(), X509_V_ERR_HOSTNAME_MISMATCH | X509_V_ERR_IP_ADDRESS_MISMATCH)
        && check.current_cert().is_some_and(|certificate| {
            let mut others = certificate.subject_alt_names().into_iter().flatten();
            let mut common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
            others.all(|other| other.dnsname().is_none() && other.ipaddress().is_none())
                && common.any(|name| name.data().as_slice().eq_ignore_ascii_case(host.as_bytes()))
        });
    if is_excused {
        check.set_error(X509VerifyResult::OK);
    }
    is_excused
}

fn cure(verdict: X509VerifyResult, settings: &Settings) -> String {
    match verdict.as_raw() {
        X509_V_ERR_HOSTNAME_MISMATCH | X509_V_ERR_IP_ADDRESS_MISMATCH => format!(
            "The certificate is not valid for name {}. Set storage.tls_servername to the name that it carries, \
             or storage.sslmode to verify-ca",
            settings.server_name()
        ),
        X509_V_ERR_CERT_HAS_EXPIRED | X509_V_ERR_CERT_NOT_YET_VALID => {
            "Renew the server's certificate, and check this machine's clock".into()
        }
        _ => {
            let reason = match settings.ca_certificate {
                Some(_) => "storage.cacert is the only trusted authority, and it does not vouch for the certificate",
                None => "No public authority vouches for the certificate, which is checked under sslmode=require too",
            };
            format!(
                "{reason}. {}, and set storage.cacert to `!file PATH`, or add sslrootcert=PATH to storage.uri",
                where_to_fetch_authority(settings.server_name())
            )
        }
    }
}

fn where_to_fetch_authority(host: &str) -> &'static str {
    let host = host.to_ascii_lowercase();
    let is_under = |domain: &str| host.trim_end_matches('.').ends_with(domain);
    if is_under(".rds.amazonaws.com") && host.contains(".us-gov-") {
        "Download https://truststore.pki.us-gov-west-1.rds.amazonaws.com/global/global-bundle.pem"
    } else if is_under(".rds.amazonaws.com") {
        "Download https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem"
    } else if is_under(".supabase.co") || is_under(".supabase.com") {
        "Download prod-ca-2021.crt from Supabase's dashboard, under Database Settings, SSL Configuration"
    } else {
        "Get the CA bundle of your provider (RDS: global-bundle.pem, Supabase: prod-ca-2021.crt), \
         or the server's own certificate if it is self-signed"
    }
}

#[cfg(test)]
mod tests {
    use openssl::{
        asn1::Asn1Time,
        hash::MessageDigest,
        ssl::SslAcceptor,
        x509::{X509NameBuilder, extension::SubjectAlternativeName},
    };

    use super::*;

    /// A server and its self-signed certificate, which is good for two days around the start of `year`.
    fn server(common_name: &str, other_name: Option<&str>, year: i64) -> (SslAcceptor, String) {
        let key = PKey::generate_ed25519().unwrap();
        let mut name = X509NameBuilder::new().unwrap();
        name.append_entry_by_nid(Nid::COMMONNAME, common_name).unwrap();
        let (name, mut builder) = (name.build(), X509::builder().unwrap());
        let day = |offset: i64| Asn1Time::from_unix((year - 1970) * 31_556_952 + offset * 86_400).unwrap();
        builder.set_subject_name(&name).and(builder.set_issuer_name(&name)).and(builder.set_pubkey(&key)).unwrap();
        builder.set_not_before(&day(-1)).and(builder.set_not_after(&day(1))).unwrap();
        if let Some(other_name) = other_name {
            let names = SubjectAlternativeName::new().dns(other_name).build(&builder.x509v3_context(None, None));
            builder.set_version(2).and(builder.append_extension(names.unwrap())).unwrap();
        }
        builder.sign(&key, MessageDigest::null()).unwrap();
        let certificate = builder.build();
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        acceptor.set_certificate(&certificate).and(acceptor.set_private_key(&key)).unwrap();
        (acceptor.build(), String::from_utf8(certificate.to_pem().unwrap()).unwrap())
    }

    fn tls(host: &str, ca_certificate: Option<String>) -> Tls {
        Tls::new(&Settings { host: host.into(), ca_certificate, ..Settings::default() }).unwrap()
    }

    #[test]
    fn an_authority_that_is_given_replaces_the_public_ones() {
        let count = |own| tls("db.test", own).connector.context().cert_store().all_certificates().len();
        assert_eq!(count(None), webpki_root_certs::TLS_SERVER_ROOT_CERTS.len());
        assert_eq!(count(Some(server("db.test", None, 2030).1)), 1);
    }

    #[tokio::test]
    async fn a_server_that_closes_during_the_handshake_counts_as_a_lost_connection() {
        let tls = tls("db.test", None);
        let (near, mut far) = tokio::io::duplex(64 << 10);
        far.shutdown().await.unwrap();
        let error = tls.shake_hands(tls.session().unwrap(), near).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof, "{error}");
    }

    #[tokio::test]
    async fn a_self_signed_certificate_holds_only_if_it_is_given_in_date_and_for_its_name() {
        for (common_name, other_name, year, host, is_given, fault) in [
            ("db.test", None, 2030, "DB.test", true, None),
            ("db.test", None, 2030, "db.test", false, Some("No public authority")),
            ("db.test", None, 2020, "db.test", true, Some("has expired")),
            ("db.test", None, 2036, "db.test", true, Some("not yet valid")),
            ("db.test", None, 2030, "other.test", true, Some("storage.tls_servername")),
            ("db.test", Some("other.test"), 2030, "db.test", true, Some("storage.tls_servername")),
            ("127.0.0.1", None, 2030, "127.0.0.1", true, None),
            ("127.0.0.1", None, 2030, "127.0.0.1", false, Some("No public authority")),
            ("127.0.0.1", None, 2020, "127.0.0.1", true, Some("has expired")),
            ("127.0.0.1", None, 2030, "127.0.0.2", true, Some("storage.tls_servername")),
            ("127.0.0.1", Some("other.test"), 2030, "127.0.0.1", true, Some("storage.tls_servername")),
        ] {
            let (acceptor, pem) = server(common_name, other_name, year);
            let tls = tls(host, is_given.then_some(pem));
            let mut session = tls.session().unwrap();
            session.param_mut().set_time((2030 - 1970) * 31_556_952);
            let (near, far) = tokio::io::duplex(64 << 10);
            let mut far = SslStream::new(Ssl::new(acceptor.context()).unwrap(), far).unwrap();
            let (outcome, _) = tokio::join!(tls.shake_hands(session, near), Pin::new(&mut far).accept());
            let said = outcome.err().map(|error| error.to_string());
            let is_expected = fault.map_or(said.is_none(), |fault| said.iter().any(|said| said.contains(fault)));
            assert!(is_expected, "{common_name} of {year} as {host}: {said:?}");
        }
    }
}
