//! Puts the document, the script and the style into one HTML file.
//!
//! The document travels as base64, so nothing from a recording is ever parsed as markup. The policy lets
//! only this very script and style run, and forbids every request.

use std::io::{BufWriter, Write};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use regex::Regex;
use serde::Serialize;

macro_rules! web_files {
    ($($name:literal),* $(,)?) => { [$(include_str!(concat!("../../../web/src/", $name))),*] };
}

/// The script's files. They are joined into one module, so each must come after those that it imports, and no two
/// may define the same name.
const MODULES: &[&str] = &web_files![
    "dom.js",
    "format.js",
    "state.js",
    "load.js",
    "heap.js",
    "measure.js",
    "groups.js",
    "scene.js",
    "layers.js",
    "calltree.js",
    "widgets.js",
    "commands.js",
    "header.js",
    "controls.js",
    "chart.js",
    "timeline.js",
    "source.js",
    "callers.js",
    "asides.js",
    "table.js",
    "flame.js",
    "findings.js",
    "leaks.js",
    "holders.js",
    "resident.js",
    "changes.js",
    "main.js",
];
const STYLES: [&str; 2] = web_files!["layout.css", "views.css"];

/// The HTML of a page that shows a document.
pub fn wrap(document: &impl Serialize) -> Result<String> {
    let mut json = BufWriter::new(GzEncoder::new(Vec::new(), flate2::Compression::default()));
    serde_json::to_writer(&mut json, document)?;
    json.flush()?;
    let data = BASE64_STANDARD.encode(json.into_inner()?.finish()?);

    let imports = Regex::new(r"(?m)^import [^;]*;\n")?;
    let script = imports.replace_all(&MODULES.join("\n"), "").into_owned();
    let style = STYLES.join("\n");
    let [script_hash, style_hash] =
        [&script, &style].map(|text| BASE64_STANDARD.encode(hmac_sha256::Hash::hash(text.as_bytes())));
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>memrec</title>
<style>{style}</style>
<body>
<p id="loading">This heap profile needs JavaScript, in a browser from 2023 or later.</p>
<script id="document" type="application/gzip">{data}</script>
<script type="module">{script}</script>
"#
    ))
}
