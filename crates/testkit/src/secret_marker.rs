//! Provides a secret, and searches output for it in several encodings.

pub const MARKER: &str = "mK7qMarkerZq93xWvTp4";

/// Pieces of its encodings. Whatever stands before it, one of the three in base64 lines up.
const FORMS: [(&str, &str); 6] = [
    ("plain", MARKER),
    ("hex", "6d4b37714d61726b65725a71"),
    ("base64, from byte 0", "bUs3cU1hcmtlclpx"),
    ("base64, from byte 1", "SzdxTWFya2VyWnE5"),
    ("base64, from byte 2", "N3FNYXJrZXJacTkz"),
    ("SHA-256", "4f22dc40b99c"),
];

#[track_caller]
pub fn assert_no_marker(text: &str) {
    for (form, piece) in FORMS {
        assert!(!text.contains(piece), "the secret shows ({form}) in:\n{text}");
    }
}
