//! The chapters and the metadata of EPUBs.

use crate::support::*;

fn entry(title: &str, link: &str) -> String {
    format!(r#"<li><a href="{link}">{title}</a></li>"#)
}

fn point(title: &str, link: &str, inner: &str) -> String {
    format!(
        r#"<navPoint><navLabel><text>{title}</text></navLabel><content src="{link}"/>{inner}</navPoint>"#
    )
}

#[test]
fn chapters_may_share_a_page_or_span_several_and_no_text_is_lost() {
    let pages = || {
        Epub::default()
            .page("title.html", "<h1>The Ferry</h1><p>For Ann.</p>")
            .page(
                "1.html",
                r#"<h1>Part A</h1><div><h2>One <a id="one"/>Rope</h2>Knots."#,
            )
            .page("1 b.html", r#"More knots.<p id="twö">Two</p>Water."#)
            .page("2.html", r#"Still water.<a name="three"></a><p>Maps.</p>"#)
    };
    let links = ["1.html#one", "1%20b.html#tw%C3%B6", "../OPS/2.html#three"];
    let inner = [entry("One", links[0]), entry("Two", links[1])].concat();
    let items = format!(r#"<li><a href="1.html">Part <b>A</b></a><ol>{inner}</ol></li>"#);
    let inner = [point("One", links[0], ""), point("Two", links[1], "")].concat();
    let points = point("Part A", "1.html", &inner) + &point("Three", links[2], "");
    let version_3 = pages().navigation(&(items + &entry("Three", links[2])));
    for epub in [version_3, pages().ncx(&points)] {
        assert_eq!(
            outline(&read(epub.build(), "epub")),
            [
                "The Ferry | The Ferry For Ann.",
                "Part A | Part A",
                "One | One Rope Knots. More knots.",
                "Two | Two Water. Still water.",
                "Three | Maps.",
            ]
        );
    }
}

#[test]
fn a_careless_contents_list_still_gives_all_the_text_in_the_spines_order() {
    let items = [
        entry("Cover", "cover.html"),
        entry("Last", "2.HTML#gone"),
        entry("Part", "1.html"),
        entry("First", "1.html"),
        entry("Second", "1.html#gone"),
        entry("Lost", "3.html"),
        entry("Shop", "https://example.org/"),
    ];
    let epub = Epub::default()
        .page("cover.html", r#"<img src="cover.png" alt="Cover"/>"#)
        .page("1.html", "Rope.<h2>Second</h2>Water.")
        .page("2.html", "Maps <![CDATA[& more]]>&nbsp;maps.")
        .navigation(&items.concat());
    assert_eq!(
        outline(&read(epub.build(), "")),
        [
            "Part: First | Rope.",
            "Second | Second Water.",
            "Last | Maps &amp; more maps."
        ]
    );
}

#[test]
fn a_link_to_the_wrong_folder_finds_its_page_and_a_repeated_title_is_one_chapter() {
    let items = [entry("Ferry", "text/1.html"), entry("Two", "2.html")];
    let epub = Epub::default()
        .page("cover.html", "<h1>Ferry</h1>")
        .page("text/1.html", "<div role='navigation'>Next</div>Rope.")
        .page("text/2.html", "Water.")
        .navigation(&items.concat());
    let chapters = outline(&read(epub.build(), "epub"));
    assert_eq!(chapters, ["Ferry | Ferry Rope.", "Two | Water."]);
}

#[test]
fn without_a_contents_list_each_page_is_a_chapter() {
    let epub = Epub::default()
        .page("1.html", "<h1>One</h1>Rope.")
        .page("2.html", "Water.");
    let chapters = outline(&read(epub.build(), "epub"));
    assert_eq!(chapters, ["One | One Rope.", " | Water."]);
}

#[test]
fn the_contents_page_page_numbers_and_gutenbergs_notices_are_left_out() {
    let items = [
        entry("Contents", "0.html#list"),
        entry("One", "1.html"),
        entry("LICENSE", "2.html"),
    ];
    let front = r#"<p>This eBook is for the use of anyone.</p>
        <p>*** START OF THE PROJECT GUTENBERG EBOOK THE FERRY ***</p><h1>The Ferry</h1>
        <h2 id="list">Contents</h2><table><tr><td>I.</td><td><a href="1.html">One</a></td></table>"#;
    let text = r#"<p class="pagebreak">Rope <span class="pagenum">[Pg 12]</span>and
        <span epub:type="pagebreak">xiv</span>water.</p><ul><li><a href="0.html">See this.</a></ul>
        <p>*** END OF THE PROJECT GUTENBERG EBOOK THE FERRY ***</p>"#;
    let epub = Epub::default()
        .page("0.html", front)
        .page("1.html", text)
        .page("2.html", "<h2>LICENSE</h2>Section 1.")
        .navigation(&items.concat());
    assert_eq!(
        outline(&read(epub.build(), "epub")),
        ["The Ferry | The Ferry", "One | Rope and water. See this."]
    );
}

#[test]
fn the_title_the_authors_the_language_and_the_cover_are_found() {
    let common = "<dc:title>Rope &amp;\n Water</dc:title><dc:language>en-GB</dc:language>\
        <dc:creator>Ann</dc:creator><dc:creator>Bo</dc:creator>";
    let version_2 =
        r#"<dc:creator opf:role="trl">Cy</dc:creator><meta name="cover" content="b.png"/>"#;
    let version_3 =
        r##"<dc:creator id="c">Cy</dc:creator><meta refines="#c" property="role">ill</meta>"##;
    for (more, mark) in [(version_2, ""), (version_3, r#"properties="cover-image""#)] {
        let epub = Epub::default()
            .metadata(common)
            .metadata(more)
            .item("a.png", r#"media-type="image/png""#, "map")
            .item(
                "b.png",
                &format!(r#"media-type="image/png" {mark}"#),
                "front",
            )
            .page("1.html", "Rope.");
        let metadata = read(epub.build(), "epub").metadata;
        assert_eq!(metadata.title.unwrap(), "Rope & Water");
        assert_eq!(metadata.author.unwrap(), "Ann, Bo");
        assert_eq!(metadata.language.unwrap(), "en-GB");
        assert_eq!(metadata.cover.unwrap(), b"front");
    }
}
