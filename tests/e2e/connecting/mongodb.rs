//! MongoDB's URIs and logins, as its own pages give them.

use std::sync::Arc;

use bson::spec::BinarySubtype;
use bson::{Binary, Document, doc};
use parking_lot::Mutex;
use sakia_testkit::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

#[tokio::test]
async fn each_compressor_is_used_and_an_app_name_may_hold_an_at_sign() {
    let mut app = App::new().await;
    for (compressors, used) in [("zstd,snappy,zlib", "zstd"), ("snappy", "snappy"), ("zlib", "zlib")] {
        let compressed = async |app: &App| {
            let status = app.mongo_admin(doc! { "serverStatus": 1 }).await;
            let path = ["network", "compression", used, "compressor"];
            path.iter().fold(&status, |part, name| part.get_document(name).unwrap()).get_i64("bytesIn").unwrap()
        };
        let before = compressed(&app).await;
        let uri = format!("{}&compressors={compressors}&appName=me@host", app.mongo.url(&app.name));
        app.configure_source(json!({ "uri": uri }));
        app.insert("todos", [doc! { "_id": used, "owner": "ann", "title": noise(5000) }]).await;
        app.start().await;
        app.todos_mirrored(&app.client("ann")).await;
        assert!(compressed(&app).await > before + 5000, "{compressors}");
        app.stop().await;
    }
}

#[tokio::test]
async fn a_login_in_keys_goes_to_the_database_that_the_uri_would_use() {
    let app = App::on(private_mongo(MongoOptions { auth: true, ..mongo_options() }), shared_postgres()).await;
    let roles = [doc! { "role": "read", "db": &app.name }];
    for (database, user) in [(app.name.as_str(), "local@corp"), ("users", "central")] {
        let create = doc! { "createUser": user, "pwd": "a/b?c:%@", "roles": roles.to_vec() };
        app.db.client().database(database).run_command(create).await.unwrap();
    }
    let address = app.mongo.members()[0].address();
    for (query, user, code) in [
        ("", "local@corp", 0),
        ("", "central", 1),
        ("authSource=users", "central", 0),
        ("authSource=users&authMechanism=SCRAM-SHA-256", "central", 0),
        ("authSource=users", "local@corp", 1),
    ] {
        let uri = format!("mongodb://{address}/{}?{query}", app.name);
        let source = json!({ "type": "mongodb", "uri": uri, "username": user, "password": "a/b?c:%@" });
        let launch = Launch::config(json!({ "replication": { "connections": [source] } }));
        let outcome = app.launch(&["test-connection"], launch).ended().await;
        assert_eq!(outcome.code, Some(code), "{user} with {query}: {outcome:?}");
    }
}

#[tokio::test]
async fn rejected_ranges_hold_for_a_member_that_joins_later() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.configure_source(json!({ "reject_ip_ranges": ["local"] }));
    let refused = app.command(&["test-connection"]).await;
    assert!(refused.stdout.contains("127.0.0.1, which reject_ip_ranges forbids"), "{refused:?}");

    let uri = format!("{}&appName=confined", app.mongo.url(&app.name));
    app.configure_source(json!({ "uri": uri, "reject_ip_ranges": ["127.0.0.2"] }));
    app.insert("todos", todos("ann", 0..3)).await;
    let service = app.start().await;
    let client = app.client("ann");
    app.todos_mirrored(&client).await;

    // MongoDB and the test's own driver greet the newcomer too, so it keeps what each caller says.
    let newcomer = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let member = doc! { "_id": 9, "host": newcomer.local_addr().unwrap().to_string(), "priority": 0, "votes": 0 };
    let greetings = Arc::<Mutex<String>>::default();
    let kept = greetings.clone();
    let _listening = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut caller, _)) = newcomer.accept().await {
            let greeting = read_message(&mut caller).await.unwrap_or_default();
            kept.lock().push_str(&String::from_utf8_lossy(&greeting));
        }
    }));
    let mut config = app.mongo_admin(doc! { "replSetGetConfig": 1 }).await.get_document("config").unwrap().clone();
    config.insert("version", config.get_i32("version").unwrap() + 1);
    config.get_array_mut("members").unwrap().push(member.into());
    app.mongo_admin(doc! { "replSetReconfig": config }).await;

    app.until_logged(&service, "127.0.0.2, which reject_ip_ranges forbids").await;
    app.until("another driver has greeted it", async || greetings.lock().contains("mongo-rust-driver")).await;
    app.insert("todos", todos("ann", 3..6)).await;
    app.todos_mirrored(&client).await;
    assert!(!greetings.lock().contains("confined"));
}

#[tokio::test]
async fn an_aws_login_works_from_the_uri_and_from_the_environment() {
    let mut app = App::new().await;
    app.insert("todos", todos("ann", 0..3)).await;
    let atlas = AwsLogin::before(app.mongo.members()[0].address()).await;
    // Nothing may look for credentials beyond what the test gives.
    let nowhere = app.folder().join("absent");
    let confined = || {
        Launch::default()
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_REGION", "us-east-1")
            .env("AWS_CONFIG_FILE", nowhere.to_str().unwrap())
            .env("AWS_SHARED_CREDENTIALS_FILE", nowhere.to_str().unwrap())
    };
    let of_environment = confined()
        .env("AWS_ACCESS_KEY_ID", "ENVKEY")
        .env("AWS_SECRET_ACCESS_KEY", "secret")
        .env("AWS_SESSION_TOKEN", "session");
    for (credentials, launch, key, session) in
        [("URIKEY:secret@", confined(), "URIKEY", None), ("", of_environment, "ENVKEY", Some("session"))]
    {
        // Polling keeps the monitor to one reply for each request, which is all that the mock relays.
        let query = "directConnection=true&serverMonitoringMode=poll&authSource=%24external&authMechanism=MONGODB-AWS";
        app.configure_source(
            json!({ "uri": format!("mongodb://{credentials}{}/{}?{query}", atlas.address, app.name) }),
        );
        app.start_as("unified", launch).await;
        let client = app.client("ann");
        app.todos_mirrored(&client).await;
        client.caught_up().await;
        app.stop().await;

        let proofs = std::mem::take(&mut *atlas.proofs.lock());
        let proof = proofs.last().unwrap();
        assert!(proof.get_str("a").unwrap().starts_with(&format!("AWS4-HMAC-SHA256 Credential={key}/")), "{proof}");
        assert_eq!(proof.get_str("t").ok(), session);
    }
}

/// Stands before a MongoDB that has no login, and demands the conversation of `MONGODB-AWS` on each connection.
/// It keeps the signed proofs that Atlas would show to AWS.
struct AwsLogin {
    address: String,
    proofs: Arc<Mutex<Vec<Document>>>,
    _task: AbortOnDropHandle<()>,
}

/// A message's header, the flags of `OP_MSG` and the kind of its first section.
const BODY_AT: usize = 21;

impl AwsLogin {
    async fn before(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proofs = Arc::<Mutex<Vec<Document>>>::default();
        let kept = proofs.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Self::converse(client, target.clone(), kept.clone()));
            }
        });
        Self { address, proofs, _task: AbortOnDropHandle::new(task) }
    }

    async fn converse(mut client: TcpStream, target: String, proofs: Arc<Mutex<Vec<Document>>>) -> anyhow::Result<()> {
        let mut server = TcpStream::connect(target).await?;
        loop {
            let request = read_message(&mut client).await?;
            let command = Document::from_reader(&request[BODY_AT..])?;
            let payload = || anyhow::Ok(Document::from_reader(&command.get_binary_generic("payload")?[..])?);
            match command.keys().next().map(String::as_str) {
                Some("hello" | "isMaster") => {
                    server.write_all(&request).await?;
                    client.write_all(&read_message(&mut server).await?).await?;
                }
                Some("saslStart") if command.get_str("mechanism")? == "MONGODB-AWS" => {
                    let nonce = [&payload()?.get_binary_generic("r")?[..], &[7; 32]].concat();
                    let challenge = doc! { "s": binary(nonce), "h": "sts.test" };
                    let step = doc! { "done": false, "payload": binary(challenge.to_vec()?) };
                    client.write_all(&reply(&request, step)?).await?;
                }
                Some("saslContinue") => {
                    proofs.lock().push(payload()?);
                    client.write_all(&reply(&request, doc! { "done": true, "payload": binary(Vec::new()) })?).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
                    return Ok(());
                }
                other => anyhow::bail!("{other:?} came before a login"),
            }
        }
    }
}

fn binary(bytes: Vec<u8>) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes }
}

async fn read_message(stream: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let length = stream.read_u32_le().await?;
    let mut message = length.to_le_bytes().to_vec();
    message.resize(length as usize, 0);
    stream.read_exact(&mut message[4..]).await?;
    Ok(message)
}

fn reply(request: &[u8], mut step: Document) -> anyhow::Result<Vec<u8>> {
    step.extend(doc! { "conversationId": 1, "ok": 1 });
    let body = step.to_vec()?;
    let length = ((BODY_AT + body.len()) as u32).to_le_bytes();
    let request_id = &request[4..8];
    let op_code = &request[12..16];
    Ok([&length[..], &[0; 4], request_id, op_code, &[0; 5], &body].concat())
}
