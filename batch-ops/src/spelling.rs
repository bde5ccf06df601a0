//! Suggests the closest known name for a mistyped name.

/// A longer word gets no suggestion, since comparing it with every known name would be slow and useless.
const LONGEST_MISSPELLING: usize = 100;

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let nearest = known
        .filter(|_| word.len() <= LONGEST_MISSPELLING)
        .map(|candidate| {
            (!candidate.contains(word), strsim::osa_distance(word, candidate), candidate)
        })
        // A name that has little in common with the word would only mislead.
        .filter(|(is_apart, distance, _)| !is_apart || *distance <= word.len().div_ceil(2))
        .min_by_key(|(is_apart, distance, _)| (*distance > 2 && *is_apart, *distance))
        .map(|(.., candidate)| candidate);
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}
