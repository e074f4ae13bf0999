use std::sync::Arc;

use bson::Document;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// A message's header, the flags of `OP_MSG` and the kind of its first section.
const BODY_AT: usize = 21;

/// Stands before a MongoDB on loopback and rewrites its replies, as the proxy of Atlas's shared tiers does.
pub struct Relay {
    /// As `127.0.0.1:PORT`.
    pub address: String,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(target: String, rewrite: impl Fn(&mut Document) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let rewrite = Arc::new(rewrite);
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, target.clone(), rewrite.clone()));
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }
}

async fn relay(client: TcpStream, target: String, rewrite: Arc<impl Fn(&mut Document)>) -> anyhow::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, mut to_server) = TcpStream::connect(target).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    loop {
        let mut message = vec![0; from_server.read_u32_le().await? as usize];
        from_server.read_exact(&mut message[4..]).await?;
        let mut reply = Document::from_reader(&message[BODY_AT..])?;
        rewrite(&mut reply);
        let body = reply.to_vec()?;
        let length = ((BODY_AT + body.len()) as u32).to_le_bytes();
        to_client.write_all(&[&length, &message[4..BODY_AT], &body].concat()).await?;
    }
}
