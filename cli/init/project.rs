//! The text of each file that `sakia init` writes.

use std::net::IpAddr;

use crate::files::fresh_secret;

pub const CONFIG: &str = include_str!("templates/powersync.yaml");
pub const EXAMPLE_RULES: &str = include_str!("templates/sync.yaml");
pub const EXAMPLE_TESTS: &str = include_str!("templates/sync.test.yaml");
const COMPOSE: &str = include_str!("templates/compose.yaml.in");
const MONGO_SERVICE: &str = include_str!("templates/mongo.yaml.in");

const PUBLISHED_PORT: &str = "    ports:\n      - 127.0.0.1:8080:8080";
const HOST_NETWORK: &str = "    network_mode: host # MongoDB listens on this machine's loopback.";

/// Where MongoDB runs, which decides how a container reaches it.
pub enum Mongo {
    InCompose,
    OnThisMachine { uri: String },
    Elsewhere { uri: String },
}

impl Mongo {
    /// `address` is the URI without its login and options.
    pub fn at(uri: &str, address: &str) -> Self {
        let servers = address.split('/').nth(2).unwrap_or_default();
        let is_loopback = |server: &str| {
            let host = server.rsplit_once(':').map_or(server, |(host, _port)| host).trim_matches(['[', ']']);
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        // An env file has no escape for the quote that holds the value.
        let uri = uri.replace('\'', "%27");
        if servers.split(',').any(is_loopback) { Self::OnThisMachine { uri } } else { Self::Elsewhere { uri } }
    }
}

pub struct Project {
    mongo: Mongo,
    postgres_port: u16,
    postgres_password: String,
    jwt_key: String,
    admin_token: String,
}

impl Project {
    pub fn new(mongo: Mongo, postgres_port: u16) -> Self {
        Self {
            mongo,
            postgres_port,
            postgres_password: fresh_secret(),
            jwt_key: fresh_secret(),
            admin_token: fresh_secret(),
        }
    }

    pub fn compose(&self) -> String {
        let with_mongo = |text| if matches!(self.mongo, Mongo::InCompose) { text } else { "" };
        let network = if matches!(self.mongo, Mongo::OnThisMachine { .. }) { HOST_NETWORK } else { PUBLISHED_PORT };
        COMPOSE
            .replace("@NETWORK@", network)
            .replace("@POSTGRES_PORT@", &self.postgres_port.to_string())
            .replace("@MONGO_DEPENDENCY@", with_mongo("      mongo: { condition: service_healthy }\n"))
            .replace("@MONGO@", with_mongo(MONGO_SERVICE))
            .replace("@MONGO_VOLUME@", with_mongo("  mongo:\n"))
    }

    /// What the config's `!env` values are on this machine.
    pub fn secrets_env(&self) -> String {
        let Self { postgres_port, postgres_password, jwt_key, admin_token, .. } = self;
        let source = match &self.mongo {
            Mongo::InCompose => "mongodb://127.0.0.1:27017/app?directConnection=true",
            Mongo::OnThisMachine { uri } | Mongo::Elsewhere { uri } => uri,
        };
        format!(
            "\
# The !env values of powersync.yaml. A variable of the environment comes first.
PS_HOST='127.0.0.1'
PS_SOURCE_URI='{source}'
# Where `sakia dev` and compose.yaml each run a Postgres, so that other commands reach whichever runs.
PS_STORAGE_URI='postgresql://postgres:{postgres_password}@127.0.0.1:{postgres_port}/postgres'
PS_STORAGE_SSLMODE='disable'
PS_JWT_KEY='{jwt_key}'
PS_ADMIN_TOKEN='{admin_token}'
"
        )
    }

    /// What differs for sakia's container.
    pub fn compose_env(&self) -> String {
        let mut text = "# In compose.yaml, these replace the values of secrets.env.\n".to_owned();
        if !matches!(self.mongo, Mongo::OnThisMachine { .. }) {
            text += "PS_HOST='0.0.0.0'\n";
            text += &format!("PS_STORAGE_URI='postgresql://postgres:{}@postgres/postgres'\n", self.postgres_password);
        }
        if matches!(self.mongo, Mongo::InCompose) {
            text += "PS_SOURCE_URI='mongodb://mongo:27017/app?replicaSet=rs0'\n";
        }
        text
    }

    pub fn postgres_env(&self) -> String {
        format!("POSTGRES_PASSWORD='{}'\n", self.postgres_password)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_container_can_reach_mongodb_wherever_it_runs() {
        let at = |address| Mongo::at(address, address);
        // MongoDB, whether compose runs it, and whether sakia shares the machine's network.
        let cases = [
            (Mongo::InCompose, true, false),
            (at("mongodb://localhost:27017/app"), false, true),
            (at("mongodb://[::1]:27017,[::1]:27018/app"), false, true),
            (at("mongodb://db.example.com:27017/app"), false, false),
            (at("mongodb+srv://cluster.example.com/app"), false, false),
        ];
        for (mongo, runs_mongo, shares_network) in cases {
            let project = Project::new(mongo, 15_432);
            let text = project.compose();
            assert!(sakia_rules::yaml::parse_with_tags(&text, &[]).is_ok(), "{text}");
            for part in
                ["\n  mongo:\n    image: mongo:7.0\n", "\n      mongo: { condition", "\n  postgres:\n  mongo:\n"]
            {
                assert_eq!(text.contains(part), runs_mongo, "{text}");
            }
            assert_eq!(text.contains("\n    network_mode: host"), shares_network, "{text}");
            assert_eq!(project.compose_env().contains("@postgres/"), !shares_network);
            assert!(!text.contains('@') && !text.contains(&project.postgres_password), "{text}");
        }
    }
}
