//! The data of `sakia demo`: to-do lists, each shared among its members.

use anyhow::{Context, Result};
use bson::{DateTime, Document, doc};
use mongodb::{Client, Collection, IndexModel};

struct List<'a> {
    name: &'a str,
    /// The first is its creator.
    members: &'a [&'a str],
    todos: &'a [Todo<'a>],
}

struct Todo<'a> {
    title: &'a str,
    author: &'a str,
    is_done: bool,
}

impl<'a> Todo<'a> {
    const fn open(title: &'a str, author: &'a str) -> Self {
        Self { title, author, is_done: false }
    }

    const fn done(title: &'a str, author: &'a str) -> Self {
        Self { title, author, is_done: true }
    }

    fn document(&self, id: &str, list_id: &str) -> Document {
        doc! {
            "_id": id,
            "list_id": list_id,
            "title": self.title,
            "done": self.is_done,
            "created_by": self.author,
            "created_at": DateTime::now(),
        }
    }
}

const LISTS: [List; 4] = [
    List {
        name: "Camping trip",
        members: &["ann", "bob"],
        todos: &[
            Todo::done("Book the pitch by the lake", "ann"),
            Todo::done("Check the tent for holes", "bob"),
            Todo::open("Borrow a second stove", "bob"),
            Todo::open("Print the trail map", "ann"),
            Todo::open("Charge the head torches", "ann"),
        ],
    },
    List {
        name: "Groceries",
        members: &["ann"],
        todos: &[Todo::open("Oat milk", "ann"), Todo::open("Lemons", "ann"), Todo::done("Coffee beans", "ann")],
    },
    List {
        name: "Workshop",
        members: &["bob", "cleo"],
        todos: &[Todo::open("True the rear wheel", "bob"), Todo::done("Order brake pads", "cleo")],
    },
    List {
        name: "Robot chores",
        members: &["ann", "bob", "cleo"],
        todos: &[
            Todo::open("Water the tomatoes", ROBOT),
            Todo::open("Open the vents", ROBOT),
            Todo::open("Sweep up", ROBOT),
        ],
    },
];

/// The author of the to-dos that [`Sample::stir`] ticks.
const ROBOT: &str = "robot";
/// Further users, each with one list, so that the console has buckets of many sizes to show.
const CREWS: usize = 40;

/// What is about to be inserted.
#[derive(Default)]
struct Documents {
    lists: Vec<Document>,
    members: Vec<Document>,
    todos: Vec<Document>,
    /// The ids of the robot's to-dos.
    chores: Vec<String>,
}

impl Documents {
    fn add(&mut self, list: &List) {
        let list_id = id_of(list.name);
        let creator = list.members[0];
        self.lists.push(doc! { "_id": &list_id, "name": list.name, "created_by": creator });
        for user in list.members {
            let id = format!("{list_id}:{user}");
            let role = if *user == creator { "creator" } else { "member" };
            self.members.push(doc! { "_id": id, "list_id": &list_id, "user_id": user, "role": role });
        }
        for (number, todo) in list.todos.iter().enumerate() {
            let id = format!("{list_id}-{number:03}");
            self.todos.push(todo.document(&id, &list_id));
            if todo.author == ROBOT {
                self.chores.push(id);
            }
        }
    }
}

pub struct Sample {
    todos: Collection<Document>,
    /// The ids of the robot's to-dos.
    chores: Vec<String>,
}

impl Sample {
    /// Fills the default database of `url`.
    pub async fn load(url: &str) -> Result<Self> {
        let database = Client::with_uri_str(url).await?.default_database().context("the URL names no database")?;
        let mut documents = Documents::default();
        for list in &LISTS {
            documents.add(list);
        }
        for crew in 1..=CREWS {
            let titles: Vec<_> = (1..=200 / crew).map(|pump| format!("Inspect pump {pump}")).collect();
            let todos: Vec<_> = titles.iter().map(|title| Todo::open(title, ROBOT)).collect();
            documents.add(&List { name: &format!("Site {crew}"), members: &[&format!("crew-{crew}")], todos: &todos });
        }
        database.collection::<Document>("lists").insert_many(documents.lists).await?;
        database.collection::<Document>("members").insert_many(documents.members).await?;
        database.collection::<Document>("todos").insert_many(documents.todos).await?;
        // The write rules ask MongoDB for the user's memberships at each upload.
        let by_user = IndexModel::builder().keys(doc! { "user_id": 1, "list_id": 1 }).build();
        database.collection::<Document>("members").create_index(by_user).await?;
        Ok(Self { todos: database.collection("todos"), chores: documents.chores })
    }

    /// Adds a to-do to ann's groceries, and returns the document.
    pub async fn add_grocery(&self, title: &str) -> Result<Document> {
        let todo = Todo::open(title, "ann").document(&id_of(title), "groceries");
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
