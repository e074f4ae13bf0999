//! `sakia key`: a key with which a back end signs client tokens.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::jwk::{Jwk, JwkSet, PublicKeyUse};
use jsonwebtoken::{Algorithm, EncodingKey};

use super::files::{PRIVATE_FOLDER, create_secret};
use super::output::{note, print_json};

const PEM_LINE_LENGTH: usize = 64;

#[derive(clap::Args)]
#[command(
    after_help = "Writes a new ES256 private key to .sakia/key-ID.pem, which git ignores, and prints the JWKS of \
    its public half. Give that to sakia as client_auth.jwks, or serve it at a client_auth.jwks_uri."
)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let private_key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?.to_pkcs8v1()?;
        let id = hex::encode(rand::random::<[u8; 8]>());
        let mut jwk = Jwk::from_encoding_key(&EncodingKey::from_ec_der(private_key.as_ref()), Algorithm::ES256)?;
        jwk.common.key_id = Some(id.clone());
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);

        let name = format!("key-{id}.pem");
        create_secret(Path::new(""), &name, &pem(private_key.as_ref()))?;
        print_json(&JwkSet { keys: vec![jwk] });
        note(format!(
            "The private key is in {PRIVATE_FOLDER}/{name}. Your back end signs tokens with it, as ES256 with the \
             key id {id}.\nsakia needs only the JWKS: put it under client_auth.jwks, or serve it at a \
             client_auth.jwks_uri."
        ));
        Ok(ExitCode::SUCCESS)
    }
}

fn pem(pkcs8: &[u8]) -> String {
    // Three bytes make four digits.
    let lines: Vec<_> = pkcs8.chunks(PEM_LINE_LENGTH / 4 * 3).map(|bytes| STANDARD.encode(bytes)).collect();
    format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", lines.join("\n"))
}
