//! TLS to Postgres, and what to do when it fails.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    settings::{ClientIdentity, Settings},
    trust::Trust,
};

/// Its length, and the code that asks for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let authorities = match &settings.ca_certificate {
            Some(pem) => certificates(pem, "storage.cacert")?,
            None => Vec::new(),
        };
        let trust = Trust::new(settings.ssl_mode, authorities, provider.signature_verification_algorithms)
            .map_err(|error| format!("storage.cacert holds a certificate that cannot be read ({error})"))?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let config = match &settings.client_identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(client_key(identity, &provider)?)),
            None => builder.with_no_client_auth(),
        };
        let name = settings.server_name();
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| format!("{name:?} is not a name that a certificate can carry: set storage.tls_servername"))?;
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    pub async fn upgrade(&self, mut stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        stream.write_all(&SSL_REQUEST).await?;
        match stream.read_u8().await? {
            b'S' => self.connector.connect(self.name.clone(), stream).await,
            b'N' => Err(io::Error::other(
                "the server does not support TLS, which every sslmode but disable demands. \
                 Turn TLS on there or, on a private network, set storage.sslmode to disable",
            )),
            _ => Err(io::Error::other("it does not answer as Postgres does. Check the port in storage.uri")),
        }
    }
}

fn certificates(pem: &str, key: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    certificates.ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
        format!("{key} holds no whole certificate: give all from -----BEGIN CERTIFICATE----- to its -----END line")
    })
}

/// Not through `with_client_auth_cert`, which refuses a certificate of version 1.
fn client_key(identity: &ClientIdentity, provider: &CryptoProvider) -> Result<SingleCertAndKey, String> {
    let chain = certificates(&identity.certificate, "storage.client_certificate")?;
    let key = PrivateKeyDer::from_pem_slice(identity.private_key.as_bytes()).ok();
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
    let key = key.ok_or("storage.client_private_key is not an unencrypted RSA, ECDSA or Ed25519 key")?;
    let certified = CertifiedKey::new(chain, key);
    if let Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) = certified.keys_match() {
        return Err("storage.client_private_key is not the key of storage.client_certificate".into());
    }
    Ok(certified.into())
}

pub(super) fn cure(error: &rustls::Error, settings: &Settings) -> String {
    let rustls::Error::InvalidCertificate(fault) = error else {
        return "Check the server's TLS settings, and storage.client_certificate".into();
    };
    match fault {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => format!(
            "The certificate does not name {}. Set storage.tls_servername to the name that it carries, \
             or storage.sslmode to verify-ca",
            settings.server_name()
        ),
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            let reason = match settings.ca_certificate {
                Some(_) => "storage.cacert is the only trusted authority, and it did not issue the certificate",
                None => "No public authority issued the certificate, which is checked under sslmode=require too",
            };
            format!(
                "{reason}. {}, and set storage.cacert to `!file PATH`, or add sslrootcert=PATH to storage.uri",
                where_to_fetch_authority(settings.server_name())
            )
        }
        _ => "Renew or replace the server's certificate, and check this machine's clock".into(),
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
