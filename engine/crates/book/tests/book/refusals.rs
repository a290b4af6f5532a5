//! EPUBs that are damaged, locked, or made to do harm.

use crate::support::*;

fn book() -> Epub {
    Epub::default().page("1.html", "Rope and water.")
}

fn encryption(algorithm: &str, file: &str) -> String {
    format!(
        r#"<encryption><enc:EncryptedData><enc:EncryptionMethod Algorithm="{algorithm}"/>
        <enc:CipherData><enc:CipherReference URI="{file}"/></enc:CipherData>
        </enc:EncryptedData></encryption>"#
    )
}

#[test]
fn a_damaged_book_is_refused() {
    let whole = book().build();
    assert_refused(&whole[..whole.len() / 2], "epub", &["damaged EPUB"]);
    assert_refused("Not found", "epub", &["damaged EPUB", "not a zip"]);
    assert_refused(zip(&[("a".into(), vec![])]), "epub", &["container.xml"]);
    assert_refused(Epub::default().build(), "epub", &["lists no pages"]);
    let mut flipped = whole.clone();
    flipped[60] ^= 0xff;
    assert_refused(flipped, "epub", &["damaged EPUB", "OPS/1.html"]);
    let absent = r#"<item id="x" href="gone.html"/><itemref idref="x"/>"#;
    let missing = book().metadata(absent).build();
    assert_refused(missing, "epub", &["\"OPS/gone.html\" is missing"]);
}

#[test]
fn no_change_to_one_byte_of_a_book_causes_a_panic_or_wrong_words() {
    let whole = book().build();
    for index in 0..whole.len() {
        let mut changed = whole.clone();
        changed[index] ^= 0x81;
        if let Ok(document) = try_read(changed, "epub") {
            assert_eq!(outline(&document), [" | Rope and water."], "byte {index}");
        }
    }
}

#[test]
fn drm_is_refused_and_obfuscated_fonts_are_not() {
    let list = "META-INF/encryption.xml";
    let locked = encryption("http://www.w3.org/2001/04/xmlenc#aes128-cbc", "OPS/1.html");
    let adobe = book().entry(list, &locked).entry("META-INF/rights.xml", "");
    assert_refused(adobe.build(), "epub", &["Adobe DRM"]);
    assert_refused(book().entry(list, &locked).build(), "epub", &["DRM"]);
    let kobo = book()
        .raw_page("2.html", [0x9f, 0, 0xff])
        .entry("rights.xml", "");
    assert_refused(kobo.build(), "epub", &["Kobo's DRM"]);

    let fonts = encryption("http://www.idpf.org/2008/embedding", "OPS/font");
    let unlocked = book().entry(list, fonts).entry("META-INF/rights.xml", "");
    assert_eq!(read(unlocked.build(), "epub").chapters.len(), 1);
}

#[test]
fn a_book_that_expands_too_far_is_refused() {
    let bomb = book().raw_page("2.html", vec![b' '; 33 << 20]).build();
    assert_refused(bomb, "epub", &["OPS/2.html", "over 32 MiB"]);

    // The directory at the end of the archive states each entry's size, 24 bytes into its record.
    let mut huge = book().build();
    let record = huge
        .windows(4)
        .position(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    huge[record + 24..][..4].copy_from_slice(&(3u32 << 30).to_le_bytes());
    assert_refused(huge, "epub", &["over 2 GiB"]);
}

#[test]
fn a_path_that_leads_out_of_the_archive_is_refused() {
    let link = |to: &str| format!(r#"<item id="x" href="{to}"/><itemref idref="x"/>"#);
    for epub in [
        book().entry("../evil", ""),
        book().entry("/etc/evil", ""),
        book().entry("a\\..\\..\\evil", ""),
        book().metadata(&link("../../secret.txt")),
        book().metadata(&link("%2e%2e/%2e%2e/secret.txt")),
        book().metadata(&link("file:///secret.txt")),
    ] {
        assert_refused(epub.build(), "epub", &["points outside the archive"]);
    }
}

#[test]
fn entities_that_expand_are_refused_and_simple_ones_are_read() {
    let page = |entities: &str, body: &str| {
        let text = format!("<!DOCTYPE html [{entities}]><html><body>{body}</body></html>");
        Epub::default().raw_page("1.html", text).build()
    };
    let nested = page(r#"<!ENTITY a "ha"><!ENTITY b "&a;&a;">"#, "&b;");
    assert_refused(nested, "epub", &["OPS/1.html", "XML entities expand"]);
    let long = format!(r#"<!ENTITY a "{}">"#, "ha".repeat(1000));
    assert_refused(page(&long, &"&a;".repeat(1000)), "epub", &["over 1 MiB"]);
    let external = page(r#"<!ENTITY a SYSTEM "secret.txt">"#, "&a;");
    assert_refused(external, "epub", &["external"]);

    let simple = page("<!ENTITY ship 'the &#77;ary'>", "On &ship;.");
    assert_eq!(outline(&read(simple, "epub")), [" | On the Mary."]);
}

#[test]
fn deep_nesting_is_refused_and_end_tags_that_html_may_omit_are_not_nesting() {
    let deep = "<div>".repeat(100_000);
    assert_refused(
        book().page("2.html", &deep).build(),
        "epub",
        &["256 levels"],
    );
    assert_refused(&deep, "html", &["256 levels"]);
    for open in [
        "<p><font>a",
        "<li>a",
        "<tr><td>a<td>",
        "<dt>a<dd>",
        "<a name=x>a<br>",
    ] {
        assert_eq!(read(open.repeat(300), "html").chapters.len(), 1);
    }
}
