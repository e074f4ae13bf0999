//! What kind of deployment answers `hello`. No I/O.

use bson::RawDocument;

use crate::Error;

/// Servers that speak MongoDB's protocol without its cluster times, by the ending of their hosts' names.
const LOOKALIKE_HOSTS: [(&str, &str); 4] = [
    (".mongocluster.cosmos.azure.com", "Azure DocumentDB"),
    (".cosmos.azure.com", "Azure Cosmos DB"),
    (".docdb.amazonaws.com", "Amazon DocumentDB"),
    (".docdb-elastic.amazonaws.com", "Amazon DocumentDB"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    ReplicaSet,
    /// Reached through `mongos`.
    Sharded,
}

impl Topology {
    /// `address` names the hosts that were dialled.
    pub fn of(hello: &RawDocument, address: &str) -> Result<Self, Error> {
        let has = |field: &str| hello.get(field).is_ok_and(|value| value.is_some());
        if hello.get_document("internal").is_ok_and(|internal| internal.get_str("kind").is_ok()) {
            return Err(Error::Lookalike("Azure DocumentDB"));
        }
        if let Some((_, name)) = LOOKALIKE_HOSTS.iter().find(|(ending, _)| address.contains(ending)) {
            return Err(Error::Lookalike(name));
        }
        let is_router = hello.get_str("msg").is_ok_and(|role| role == "isdbgrid");
        if !is_router && !hello.get_bool("isWritablePrimary")? {
            return Err(Error::Reply("this member is not the primary, or the replica set is not initiated".into()));
        }
        match (is_router, has("setName")) {
            (false, false) => Err(Error::Standalone),
            (true, _) if has("$clusterTime") => Ok(Self::Sharded),
            (false, true) if has("lastWrite") && has("topologyVersion") => Ok(Self::ReplicaSet),
            _ => Err(Error::Lookalike("a server with no cluster time, such as FerretDB or DocumentDB")),
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn a_server_that_only_looks_like_mongodb_is_named() {
        let member = rawdoc! { "isWritablePrimary": true, "setName": "rs", "lastWrite": {}, "topologyVersion": {} };
        for (hello, address, expected) in [
            (member.clone(), "db:27017", "ReplicaSet"),
            (rawdoc! { "msg": "isdbgrid", "$clusterTime": {} }, "db:27017", "Sharded"),
            (rawdoc! { "isWritablePrimary": true }, "db:27017", "standalone"),
            (rawdoc! { "msg": "isdbgrid", "internal": { "kind": "azuredocumentdb" } }, "db:27017", "Azure DocumentDB"),
            (rawdoc! { "msg": "isdbgrid" }, "a.global.mongocluster.cosmos.azure.com", "Azure DocumentDB"),
            (member, "a.eu-west-1.docdb.amazonaws.com:27017", "Amazon DocumentDB"),
            (rawdoc! { "msg": "isdbgrid" }, "db:27017", "no cluster time"),
            (rawdoc! { "isWritablePrimary": true, "setName": "rs" }, "db:27017", "no cluster time"),
        ] {
            let found = Topology::of(&hello, address).map_or_else(|error| error.to_string(), |it| format!("{it:?}"));
            assert!(found.contains(expected), "{hello:?} at {address} gave {found}");
        }
    }
}
