//! Tells a book that is locked with DRM from one whose fonts are only obfuscated.

use std::io::{Read, Seek};

use anyhow::{Result, bail};

use super::archive::Archive;

const ENCRYPTION: &str = "META-INF/encryption.xml";
const FONT_OBFUSCATIONS: [&str; 2] = [
    "http://www.idpf.org/2008/embedding",
    "http://ns.adobe.com/pdf/enc#RC",
];
const FONT_EXTENSIONS: [&str; 4] = [".otf", ".ttf", ".woff", ".woff2"];
/// Each kind of DRM, and the file in which it keeps its licence.
const SCHEMES: [(&str, &str); 3] = [
    ("Adobe DRM", "META-INF/rights.xml"),
    ("Apple's FairPlay DRM", "META-INF/sinf.xml"),
    ("Readium LCP DRM", "META-INF/license.lcpl"),
];
/// Kobo encrypts a book's pages without listing them, and adds this file.
const KOBO_RIGHTS: &str = "rights.xml";

/// Fails if the book lists anything but fonts as encrypted.
pub fn refuse_if_locked(archive: &mut Archive<impl Read + Seek>) -> Result<()> {
    if !archive.has(ENCRYPTION) {
        return Ok(());
    }
    let tree = archive.parse(ENCRYPTION)?;
    let is_locked = tree.named("encrypteddata").any(|data| {
        let mut parts = tree.elements(data.range.clone());
        let is_font = parts.any(|part| {
            let file = part.attribute("uri").unwrap_or("").to_lowercase();
            part.has_word("algorithm", &FONT_OBFUSCATIONS)
                || FONT_EXTENSIONS.iter().any(|ending| file.ends_with(ending))
        });
        !is_font
    });
    if is_locked {
        bail!(refusal(scheme(archive).unwrap_or("DRM")));
    }
    Ok(())
}

/// The reason for which a page is not text, if the book has a licence file. That file alone proves
/// nothing, since it may be left in a book that is not locked.
pub fn explain_unreadable_page(archive: &Archive<impl Read + Seek>) -> Option<String> {
    let kobo = archive.has(KOBO_RIGHTS).then_some("Kobo's DRM");
    scheme(archive).or(kobo).map(refusal)
}

fn scheme(archive: &Archive<impl Read + Seek>) -> Option<&'static str> {
    let (name, _) = SCHEMES.into_iter().find(|(_, file)| archive.has(file))?;
    Some(name)
}

fn refusal(scheme: &str) -> String {
    format!("it is locked with {scheme}, so only the seller's app can read it; get a DRM-free copy")
}
