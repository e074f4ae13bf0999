//! Certificates for servers that demand TLS.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::folder::Folder;
use crate::install::OPENSSL;

/// A throwaway certificate authority with one server and one client, all as PEM text.
#[derive(Clone)]
pub struct Certificates {
    pub authority: String,
    pub server_certificate: String,
    pub server_key: String,
    /// Its common name is `postgres`.
    pub client_certificate: String,
    pub client_key: String,
}

const SCRIPT: &str = r#"
set -e
printf '[req]\ndistinguished_name=name\n[name]\n[authority]\nbasicConstraints=critical,CA:TRUE\n' > config
key='-config config -newkey rsa:2048 -nodes'
openssl req -x509 $key -extensions authority -days 30 -subj /CN=sandbox -keyout authority.key -out authority.crt
issue() {
    printf 'basicConstraints=CA:FALSE\nsubjectAltName=%s\n' "$4" > extensions
    openssl req -new $key -subj "/CN=$2" -keyout "$1.key" -out request
    openssl x509 -req -in request -CA authority.crt -CAkey authority.key -set_serial "$3" -days 30 \
        -extfile extensions -out "$1.crt"
}
issue server server 1 "$1"
issue client postgres 2 DNS:postgres
"#;

impl Certificates {
    /// Makes them with `openssl`. `names` are the server's host names or addresses; the URLs use `127.0.0.1`.
    pub async fn generate(names: &[&str]) -> Result<Self> {
        let kind = |name: &str| if name.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
        let names: Vec<String> = names.iter().map(|name| format!("{}:{name}", kind(name))).collect();
        let folder = Folder::new()?;
        Self::run_script(&folder, SCRIPT, &[&names.join(",")]).await?;
        let read = |name: &str| fs::read_to_string(folder.path().join(name));
        Ok(Self {
            authority: read("authority.crt")?,
            server_certificate: read("server.crt")?,
            server_key: read("server.key")?,
            client_certificate: read("client.crt")?,
            client_key: read("client.key")?,
        })
    }

    /// Runs a shell script in `folder`. The script can call `openssl`, even if that is not on PATH.
    pub async fn run_script(folder: &Folder, script: &str, arguments: &[&str]) -> Result<()> {
        let script = format!("openssl() {{ \"$0\" \"$@\"; }}\n{script}");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script]).arg(OPENSSL.program().await?).args(arguments);
        folder.spawn(&mut shell, "log")?.succeed().await.context("cannot make certificates")
    }
}
