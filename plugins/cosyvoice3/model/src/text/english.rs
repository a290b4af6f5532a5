//! Tells whether a text is English, and spells out its numbers.

use super::markup::Markup;

/// Common words that the model's other languages lack.
const ENGLISH_WORDS: &str = "\
    about after again all and another any are around at back be because been before being \
    between both but by call came can chapter children cost costs could day days did does down \
    each eight equals every first five for found four from get give go going good got great had \
    have he hello her here him his hours how i if into is it its just know last left like little \
    lives look made make many may miles more most much must my need never new next night nine \
    not now number of off old one only open or other our out over owe own paid pay people please \
    price right room said same say says see seven she should some still such take takes ten than \
    thank thanks that the their them then there these they think this those three through time \
    to today too two under until up us use value very way we week weeks well went were what when \
    where which while who why with without won world would year years yes you your";
/// Common words of German, French, Italian, Spanish, Portuguese and Dutch that English lacks.
const FOREIGN_WORDS: &str = "\
    auch auf aus das dem den der des du ein eine einen für habe haben ich ist kostet mit nicht \
    sich sie sind uhr und von wir zu avec aux ce dans elle est et il je la le les nous pas qui \
    sont sur un une vous che da degli dei del della di e è gli ha ho sono una de el en es hay \
    las los para por que se y com em não os uma dat een het ik niet van";
/// The end of Unicode's Latin Extended-B block.
const LAST_LATIN_LETTER: char = '\u{24f}';

/// Whether English words outnumber foreign ones. A text with no word at all counts as English. A
/// tie does not, since the model then reads the digits itself.
pub(super) fn is_english(text: &str, markup: &Markup) -> bool {
    let mut english = 0;
    let mut foreign = 0;
    let mut has_words = false;
    for run in markup.runs(text).filter(|run| !run.is_markup) {
        let lowercase = run.text.to_lowercase();
        let words = lowercase.split(|c: char| !c.is_alphabetic());
        for word in words.filter(|word| !word.is_empty()) {
            has_words = true;
            if is_listed(ENGLISH_WORDS, word) {
                english += 1;
            }
            if is_listed(FOREIGN_WORDS, word) || word.contains(|c| c > LAST_LATIN_LETTER) {
                foreign += 1;
            }
        }
    }
    !has_words || english > foreign
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Spells out the numbers in a text. A markup token keeps its digits.
pub(super) fn spell_numbers(text: &str, markup: &Markup) -> String {
    let mut spelled = String::new();
    for run in markup.runs(text) {
        if run.is_markup {
            spelled += run.text;
        } else {
            spelled += &english_numbers::spell_out(run.text);
        }
    }
    spelled
}
