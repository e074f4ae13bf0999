//! The data of `sakia demo`: to-do lists, each shared among its members.

use anyhow::{Context, Result};
use bson::{DateTime, Document, doc};
use mongodb::{Client, Collection};

struct List {
    name: &'static str,
    members: &'static [&'static str],
    /// A title, whether it is done, and its author.
    todos: &'static [(&'static str, bool, &'static str)],
}

const LISTS: [List; 4] = [
    List {
        name: "Camping trip",
        members: &["ann", "bob"],
        todos: &[
            ("Book the pitch by the lake", true, "ann"),
            ("Check the tent for holes", true, "bob"),
            ("Borrow a second stove", false, "bob"),
            ("Print the trail map", false, "ann"),
            ("Charge the head torches", false, "ann"),
        ],
    },
    List {
        name: "Groceries",
        members: &["ann"],
        todos: &[("Oat milk", false, "ann"), ("Lemons", false, "ann"), ("Coffee beans", true, "ann")],
    },
    List {
        name: "Workshop",
        members: &["bob", "cleo"],
        todos: &[("True the rear wheel", false, "bob"), ("Order brake pads", true, "cleo")],
    },
    List {
        name: "Robot chores",
        members: &["ann", "bob", "cleo"],
        todos: &[("Water the tomatoes", false, ROBOT), ("Open the vents", false, ROBOT), ("Sweep up", false, ROBOT)],
    },
];

/// The author of the to-dos that [`Sample::stir`] ticks.
const ROBOT: &str = "robot";
/// Further users, each with one list, so that the console has buckets of many sizes to show.
const CREWS: usize = 40;

pub struct Sample {
    todos: Collection<Document>,
    /// The ids of the robot's to-dos.
    chores: Vec<String>,
}

impl Sample {
    /// Fills the default database of `url`.
    pub async fn load(url: &str) -> Result<Self> {
        let database = Client::with_uri_str(url).await?.default_database().context("the URL names no database")?;
        let (mut lists, mut members, mut todos, mut chores) = (vec![], vec![], vec![], vec![]);
        let mut add = |name: &str, users: &[&str], items: &[(&str, bool, &str)]| {
            let list = id_of(name);
            lists.push(doc! { "_id": &list, "name": name });
            for user in users {
                members.push(doc! { "_id": format!("{list}:{user}"), "list_id": &list, "user_id": user });
            }
            for (number, &(title, done, author)) in items.iter().enumerate() {
                let id = format!("{list}-{number:03}");
                todos.push(todo(&id, &list, title, done, author));
                chores.extend((author == ROBOT).then_some(id));
            }
        };
        for list in LISTS {
            add(list.name, list.members, list.todos);
        }
        for crew in 1..=CREWS {
            let titles: Vec<_> = (1..=200 / crew).map(|pump| format!("Inspect pump {pump}")).collect();
            let items: Vec<_> = titles.iter().map(|title| (title.as_str(), false, ROBOT)).collect();
            add(&format!("Site {crew}"), &[&format!("crew-{crew}")], &items);
        }
        for (name, documents) in [("lists", lists), ("members", members), ("todos", todos)] {
            database.collection(name).insert_many(documents).await?;
        }
        Ok(Self { todos: database.collection("todos"), chores })
    }

    /// Adds a to-do to ann's groceries, and returns the document.
    pub async fn add_grocery(&self, title: &str) -> Result<Document> {
        let todo = todo(&id_of(title), "groceries", title, false, "ann");
        self.todos.insert_one(&todo).await?;
        Ok(todo)
    }

    /// Ticks or unticks a few of the robot's to-dos. Every fifth step includes one that ann, bob and cleo see.
    pub async fn stir(&self, step: usize) -> Result<()> {
        let (shared, others) = self.chores.split_at(LISTS[3].todos.len());
        // A slow wave, which gives the console's plots a shape.
        let count = 4 + (3.5 * (step as f64 / 25.0).sin()) as isize;
        let mut ids: Vec<_> = (0..count as usize).map(|turn| &others[(step * 7 + turn) * 97 % others.len()]).collect();
        ids.extend(step.is_multiple_of(5).then(|| &shared[step / 5 % shared.len()]));
        let toggle = vec![doc! { "$set": { "done": { "$not": "$done" } } }];
        self.todos.update_many(doc! { "_id": { "$in": ids } }, toggle).await?;
        Ok(())
    }
}

fn id_of(name: &str) -> String {
    name.to_lowercase().replace(' ', "-")
}

fn todo(id: &str, list: &str, title: &str, done: bool, author: &str) -> Document {
    doc! {
        "_id": id, "list_id": list, "title": title, "done": done, "created_by": author, "created_at": DateTime::now(),
    }
}
