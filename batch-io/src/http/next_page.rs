//! Detects a member of a JSON reply that looks like a cursor or a link to the next page.

use serde_json::Value;

/// A member points to the next page if its name has one of these words, and all its other words are [`FILLERS`].
const SIGNS: [&str; 6] = ["next", "cursor", "continuation", "after", "more", "scroll"];
const FILLERS: [&str; 17] = [
    "page", "token", "link", "url", "uri", "href", "offset", "marker", "key", "id", "end", "odata",
    "records", "results", "start", "has", "is",
];

/// How many levels of a reply are searched. For example, `/meta/pagination/next` has three.
const DEEPEST: usize = 4;

/// The JSON pointer of a member that looks like a cursor or a next link, and has a value.
pub fn sign_in(page: &Value) -> Option<String> {
    let mut members = Vec::new();
    collect(page, String::new(), DEEPEST, &mut members);
    // A flag such as `has_more: false` proves that there is no next page. A true flag does not say where the next page
    // is, so it is reported only if there is no better member.
    if members.iter().any(|(_, value)| **value == false) {
        return None;
    }
    members.sort_by_key(|(_, value)| value.is_boolean());
    let has_value =
        |value: &Value| !(value.is_null() || *value == "" || *value == 0 || *value == "0");
    members.into_iter().find(|(_, value)| has_value(value)).map(|(pointer, _)| pointer)
}

fn collect<'v>(
    value: &'v Value,
    pointer: String,
    depth: usize,
    found: &mut Vec<(String, &'v Value)>,
) {
    for (name, member) in value.as_object().filter(|_| depth > 0).into_iter().flatten() {
        let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
        let letters = letters.to_lowercase();
        let rest =
            SIGNS.iter().chain(&FILLERS).fold(letters.clone(), |rest, word| rest.replace(word, ""));
        let is_sign = rest.is_empty() && SIGNS.iter().any(|sign| letters.contains(sign));
        match member {
            Value::Object(inner) if is_sign && letters.contains("next") => {
                found
                    .extend(inner.iter().map(|(name, value)| (format!("{pointer}/{name}"), value)));
            }
            Value::Object(_) => collect(member, pointer, depth - 1, found),
            Value::Array(_) => {}
            _ if is_sign && letters != "startcursor" => found.push((pointer, member)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::sign_in;
    use serde_json::json;

    #[test]
    fn a_cursor_or_link_is_found_in_the_usual_places() {
        for (page, pointer) in [
            (json!({"data": [], "next_cursor": "c2", "has_more": true}), "/next_cursor"),
            (json!({"nextPageToken": "c2"}), "/nextPageToken"),
            (json!({"@odata.nextLink": "/p2"}), "/@odata.nextLink"),
            (json!({"_links": {"next": {"href": "/p2"}}}), "/_links/next/href"),
            (
                json!({"paging": {"cursors": {"after": "c2", "before": "c1"}}}),
                "/paging/cursors/after",
            ),
            (json!({"has_more": true}), "/has_more"),
        ] {
            assert_eq!(sign_in(&page).as_deref(), Some(pointer));
        }
    }

    #[test]
    fn a_last_page_has_none() {
        for page in [
            json!({"data": [{"next": 1}], "next": null, "prev_cursor": "c0", "next_billing_date": "2026-03-02"}),
            json!({"pageInfo": {"endCursor": "c1", "hasNextPage": false}}),
            json!([{"next": 1}]),
        ] {
            assert_eq!(sign_in(&page), None, "{page}");
        }
    }
}
