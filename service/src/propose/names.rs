//! What the name of a field or collection suggests. Case and separators never count.

/// The surest first.
const OWNERS: &str = "ownerid owner ownedby userid user uid memberid member";
/// These name an owner too, if none of [`OWNERS`] does.
const AUTHORS: &str = "authorid author creatorid creator createdby createdbyid senderid sender";
const MEMBERS: &str = "memberids members userids users ownerids owners participantids participants collaboratorids \
    collaborators sharedwith";
const ACCOUNTS: &str = "users user";
const TENANTS: &str = "org tenant workspace team company group household";
/// The last word of a collection that lists who is in a group.
const MEMBERSHIPS: &str = "member membership seat collaborator participant user";
/// Each is a whole word, or two that follow each other.
const SECRETS: &str = "password passwd pwd pw pass passphrase passcode pin secret token jwt hash hashed salt bcrypt \
    credential otp totp mfa apikey accesskey privatekey signingkey encryptionkey sessionkey sessionid resetcode \
    recoverycode backupcode verificationcode confirmationcode invitecode seed twofactor ssn cvv cvc cardnumber creditcard iban";
/// These are secrets also as part of a longer word, as in `passwordhash`.
const SECRET_STEMS: &str = "password secret apikey accesstoken refreshtoken authtoken";
const PRIVATE_COLLECTIONS: &str = "session audit oauth verification";
const SERVER_RECORDS: &str = "ban subscription entitlement payment invoice";
const PRIVILEGES: &str = "role admin permission scope plan tier balance credit quota verified approved banned paid \
    price amount total status state level until expires expiry expiration period trial";

/// Lower is surer.
pub fn owner_rank(field: &str) -> Option<usize> {
    rank(OWNERS, field).or_else(|| Some(OWNERS.len() + rank(AUTHORS, field)?))
}

pub fn is_author(field: &str) -> bool {
    rank(AUTHORS, field).is_some()
}

/// Lower is surer.
pub fn members_rank(field: &str) -> Option<usize> {
    rank(MEMBERS, field)
}

/// Whether each document of the collection is a user.
pub fn is_accounts(collection: &str) -> bool {
    rank(ACCOUNTS, collection).is_some()
}

pub fn is_secret(field: &str) -> bool {
    let joined = words(field).concat();
    mentions(SECRETS, field) || SECRET_STEMS.split(' ').any(|stem| joined.contains(stem))
}

/// Whether even a user's own documents are no business of their device.
pub fn is_private(collection: &str) -> bool {
    is_secret(collection) || mentions(PRIVATE_COLLECTIONS, collection)
}

/// Whether a user would gain by making or deleting one of her own documents.
pub fn is_server_record(collection: &str) -> bool {
    mentions(SERVER_RECORDS, collection)
}

/// Whether a user would gain by setting the field.
pub fn is_privilege(field: &str) -> bool {
    mentions(PRIVILEGES, field)
}

/// Whether the field or collection is named for a kind of tenant, as `orgId` and `companies` are.
pub fn is_tenant(name: &str) -> bool {
    let noun = noun(name);
    TENANTS.split(' ').any(|tenant| collections_for(tenant).any(|form| form == noun))
}

/// Whose members the collection lists: `list` for `list_members`, and empty text for `memberships`.
pub fn members_of(collection: &str) -> Option<String> {
    let words = words(collection);
    let (last, group) = words.split_last()?;
    (mentions(MEMBERSHIPS, last) && !is_accounts(collection)).then(|| noun(&group.concat()))
}

/// Whether the name says that the field holds the ids of other documents or of users.
pub fn is_reference(field: &str) -> bool {
    let ends_in_id = words(field).last().is_some_and(|last| last == "id" || last == "ids");
    ends_in_id || is_tenant(field) || owner_rank(field).is_some() || members_rank(field).is_some()
}

/// The [`normalized`] names of the collections that a field may refer to, such as `lists` for `listId`.
pub fn collections_for(field: &str) -> impl Iterator<Item = String> + use<> {
    let noun = noun(field);
    let with_ies = noun.strip_suffix('y').map(|stem| format!("{stem}ies"));
    let forms = (!noun.is_empty()).then(|| [format!("{noun}s"), format!("{noun}es"), noun]);
    forms.into_iter().flatten().chain(with_ies)
}

/// What a field refers to: `list` for `listId`.
pub fn noun(field: &str) -> String {
    let name = normalized(field);
    name.strip_suffix("id").unwrap_or(&name).to_owned()
}

/// The same for all the ways to write a name.
pub fn normalized(name: &str) -> String {
    words(name).concat().replace("organization", "org").replace("organisation", "org")
}

/// Tells a key such as `city` from one that is data, such as an id or a date.
pub fn is_chosen_by_a_programmer(key: &str) -> bool {
    key.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && key.chars().all(|c| c.is_alphanumeric() || c == '_')
        && key.chars().filter(char::is_ascii_digit).count() <= 2
}

fn rank(list: &str, name: &str) -> Option<usize> {
    let joined = normalized(name);
    list.split(' ').position(|entry| entry == joined)
}

fn mentions(list: &str, name: &str) -> bool {
    let words = words(name);
    let pairs = words.windows(2).map(|pair| pair.concat());
    let is_listed = |word: String| list.split(' ').any(|entry| word == entry || word.strip_suffix('s') == Some(entry));
    words.iter().cloned().chain(pairs).any(is_listed)
}

/// Splits `userID`, `user_id` and `APIKey2` into lower-case words.
fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let follows_lower = index > 0 && letters[index - 1].is_lowercase();
        let leads_lower = letters.get(index + 1).is_some_and(|next| next.is_lowercase());
        if letter.is_uppercase() && (follows_lower || leads_lower) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
