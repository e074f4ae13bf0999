//! What the name of a field or collection suggests. Case and separators never count.

/// The surest first.
const OWNERS: &str = "ownerid owner ownedby userid user uid authorid author creatorid creator createdby createdbyid";
const MEMBERS: &str = "memberids members userids users ownerids owners participantids participants collaboratorids \
    collaborators sharedwith";
const ACCOUNTS: &str = "users user";
/// Each is a whole word, or two that follow each other.
const SECRETS: &str = "password passwd pwd pw pass passphrase passcode pin secret token jwt hash hashed salt bcrypt \
    credential otp totp mfa apikey accesskey privatekey signingkey encryptionkey sessionkey sessionid resetcode \
    recoverycode backupcode verificationcode ssn cvv cvc cardnumber creditcard iban";
/// These are secrets also as part of a longer word, as in `passwordhash`.
const SECRET_STEMS: &str = "password secret apikey accesstoken refreshtoken authtoken";
const PRIVATE_COLLECTIONS: &str = "session audit oauth verification";
const PRIVILEGES: &str = "role admin permission scope plan tier balance credit quota verified approved banned paid \
    price amount total";

/// Lower is surer.
pub fn owner_rank(field: &str) -> Option<usize> {
    rank(OWNERS, field)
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

/// Whether a user would gain by setting the field.
pub fn is_privilege(field: &str) -> bool {
    mentions(PRIVILEGES, field)
}

/// Whether `field` looks like a reference to a document of `collection`, as `listId` does for `lists`.
pub fn refers_to(field: &str, collection: &str) -> bool {
    let field = words(field).concat();
    let noun = field.strip_suffix("id").unwrap_or(&field);
    let collection = words(collection).concat();
    let with_ies = noun.strip_suffix('y').map(|stem| format!("{stem}ies"));
    let mut forms = [noun.to_owned(), format!("{noun}s"), format!("{noun}es")].into_iter().chain(with_ies);
    !noun.is_empty() && forms.any(|form| form == collection)
}

/// Tells a key such as `city` from one that is data, such as an id or a date.
pub fn is_chosen_by_a_programmer(key: &str) -> bool {
    key.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && key.chars().all(|c| c.is_alphanumeric() || c == '_')
        && key.chars().filter(char::is_ascii_digit).count() <= 2
}

fn rank(list: &str, name: &str) -> Option<usize> {
    let joined = words(name).concat();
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
