//! HTML is read as web pages and EPUBs have it.

use descant_text::{MAX_NESTING, TextFormat};

use super::{check, check_refused};

const CHAPTER: &str = r##"<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.1//EN" "xhtml11.dtd" [ <!ENTITY nbsp "&#160;"> ]>
<html xmlns="http://www.w3.org/1999/xhtml">
<head><title/><script src="a.js"/><style>p > b { content: "<p>" }</style></head>
<body>
  <h2><a id="c4"/>Chapter IV<br/>
      The <i>Storm</i></h2>
  <p><span class="dropcap">I</span>t was a dark and stormy
     night,<a epub:type="noteref" href="n.xhtml#n1">1</a> and the fer&#173;ry
     <span epub:type="pagebreak" title="12"/>was <span class="pagenum">[Pg 12]</span> very nega-
     tive.<!-- <p>draft</p> --></p>
  <p class="verse">Row, row,<br/>
     row&nbsp;your boat</p>
  <p hidden="">No.</p><p style="DISPLAY: none">No.</p>
  <hr/>
  <p><img src="t.png" alt="T"/>hen *all* was 3 &lt; 5 &amp; well.</p>
</body></html>"##;

#[test]
fn a_chapter_of_an_epub_gives_its_words_and_its_structure() {
    let expected = "Chapter IV{Line}The Storm{Heading}It was a dark and stormy night, and the ferry \
        was very negative.{Paragraph}Row, row,{Line}row your boat{Section}Then *all* was 3 < 5 & well.";
    check(TextFormat::Html, &[(CHAPTER, expected)]);
    check(TextFormat::Auto, &[(CHAPTER, expected)]);
}

#[test]
fn elements_are_heard_as_a_reader_sees_them() {
    check(
        TextFormat::Html,
        &[
            (
                "<head><title>T</title><p>A<p>B<h1>C</h1>",
                "A{Paragraph}B{Chapter}C",
            ),
            (
                "<ul><li><p>A</p><li>B<ol><li>C</ol></ul>D",
                "A{Line}B{Line}1. C{Paragraph}D",
            ),
            (
                "<table><tr><th>A<th>B<tr><td>1</td> <td></td><td>2</table>",
                "A, B{Line}1, 2",
            ),
            (
                "<ol start='4'><li><p>A<li> B<li></ol>C<ol type='a'><li>D",
                "4. A{Line}5. B{Paragraph}C{Paragraph}D",
            ),
            ("<pre>a  b\n c</pre>", "a b{Line}c"),
            (
                "<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp></ruby>字を\n読む",
                "漢字を読む",
            ),
            (
                "A<img alt='A map'>B<img alt='image'><img alt='x_1.png'><img alt='Illo3'>",
                "A A map B",
            ),
            (
                "a < b, c<d <i>e</i> <![CDATA[f<g]]> AT&T",
                "a < b, c<d e f<g AT&T",
            ),
            ("<a title='a > b' href='x'>c</a> <span>d <b", "c d <b"),
            ("<script>if (a<b) '</p>'</SCRIPT >x", "x"),
            (
                "<div class='pagebreak'>A whole paragraph is in here.</div>",
                "A whole paragraph is in here.",
            ),
        ],
    );
}

#[test]
fn footnote_marks_are_dropped_and_powers_are_kept() {
    check(
        TextFormat::Html,
        &[
            ("Dark.<sup><a href='#n'>12</a></sup> So", "Dark. So"),
            (
                "Dark<a href='n.html#n'><sup>a</sup></a> so<a href='#n'>[3]</a>.",
                "Dark so.",
            ),
            (
                "Dark.<sup>4</sup> So<a href='#n'>*</a> it<a href='#n'>5</a> is",
                "Dark. So it is",
            ),
            (
                "10<sup>-3</sup> m<sup>2</sup>, 1<sup>st</sup>, H<sub>2</sub>O",
                "10⁻³ m², 1st, H2O",
            ),
            (
                "See page <a href='#p'>12</a> or <a href='#q'>the long way round the bay</a>.",
                "See page 12 or the long way round the bay.",
            ),
        ],
    );
}

#[test]
fn bad_documents_are_refused_by_their_cause() {
    let bomb = "<!DOCTYPE a [<!ENTITY a 'ha'><!ENTITY b '&a;&a;&a;'>]><speak>&b;</speak>";
    let external = "<?xml version='1.0'?><!DOCTYPE a [<!ENTITY e SYSTEM 'other.xml'>]><p>&e;</p>";
    for format in [TextFormat::Auto, TextFormat::Html, TextFormat::Ssml] {
        check_refused(format, bomb, "XML entity `a`");
        check_refused(format, external, "XML entity `e`");
        check_refused(format, &"<div>".repeat(MAX_NESTING + 1), "nested more than");
    }
    check_refused(TextFormat::Html, "A <!-- b", "lacks a closing `-->`");
    check_refused(
        TextFormat::Html,
        "A <style> b",
        "lacks a closing `</style>`",
    );
    check(TextFormat::Html, &[(&"<p><b>".repeat(4 * MAX_NESTING), "")]);
}
