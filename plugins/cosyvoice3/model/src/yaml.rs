//! Reads a HyperPyYAML file as data. Its tags name Python objects, and nothing that they name is
//! run.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Number, Value};

/// Counts references as well as nesting, so it also ends a cycle.
const MAX_DEPTH: usize = 64;
/// Roughly the bytes that the result may take, with every alias and reference written out.
const MAX_SIZE: usize = 16 << 20;

/// Parses one document, whose root must be a mapping. An error starts with its line number.
///
/// A tagged mapping or empty value gains the key `"!"`, which holds the tag. `!ref <key>` is that
/// top-level key's value, `!ref <a> * <b>` is a product, and any other `!ref` stays as its text.
pub fn parse(text: &str) -> Result<Value, String> {
    let mut reader = Reader {
        events: Parser::new_from_str(text.trim_start_matches('\u{feff}')),
        nodes: Vec::new(),
        anchors: HashMap::new(),
    };
    let root = reader.document()?;
    let Content::Mapping(entries) = &reader.nodes[root].content else {
        return Err(error_at(
            reader.nodes[root].line,
            "expected a mapping of settings",
        ));
    };
    let mut top_level = HashMap::new();
    for &(key, node) in entries {
        top_level.insert(reader.nodes[key].as_key()?, node);
    }
    let mut resolver = Resolver {
        nodes: &reader.nodes,
        top_level,
        size: 0,
    };
    resolver.value(root, 0)
}

fn error_at(line: usize, problem: &str) -> String {
    format!("line {line}: {problem}")
}

struct Node {
    line: usize,
    tag: Option<Tag>,
    content: Content,
}

impl Node {
    fn as_key(&self) -> Result<&str, String> {
        match &self.content {
            Content::Scalar(text, _) => Ok(text),
            _ => Err(error_at(self.line, "expected a plain key")),
        }
    }
}

/// Children are indices of nodes, so an alias costs nothing until it is resolved.
enum Content {
    Scalar(String, ScalarStyle),
    Sequence(Vec<usize>),
    Mapping(Vec<(usize, usize)>),
}

/// The first pass, which turns the parser's events into nodes.
struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    nodes: Vec<Node>,
    /// The node of each of the parser's anchor ids.
    anchors: HashMap<usize, usize>,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<usize, String> {
        let root = self
            .node(0)?
            .ok_or_else(|| error_at(1, "the file is empty"))?;
        match self.node(0)? {
            Some(second) => Err(error_at(
                self.nodes[second].line,
                "expected only one document",
            )),
            None => Ok(root),
        }
    }

    /// The next node, or `None` at the end of a collection or of the file.
    fn node(&mut self, depth: usize) -> Result<Option<usize>, String> {
        let (line, anchor, tag, content) = loop {
            let Some(event) = self.events.next_event() else {
                return Ok(None);
            };
            let (event, span) =
                event.map_err(|error| error_at(error.marker().line(), error.info()))?;
            let line = span.start.line();
            if depth > MAX_DEPTH {
                return Err(error_at(line, "nested too deeply"));
            }
            break match event {
                Event::Nothing
                | Event::StreamStart
                | Event::DocumentStart(_)
                | Event::DocumentEnd => continue,
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
                Event::Alias(anchor) => {
                    let node = self
                        .anchors
                        .get(&anchor)
                        .ok_or_else(|| error_at(line, "an alias refers to itself"))?;
                    return Ok(Some(*node));
                }
                Event::Scalar(text, style, anchor, tag) => {
                    (line, anchor, tag, Content::Scalar(text.into(), style))
                }
                Event::SequenceStart(anchor, tag) => (line, anchor, tag, self.sequence(depth + 1)?),
                Event::MappingStart(anchor, tag) => (line, anchor, tag, self.mapping(depth + 1)?),
            };
        };
        let index = self.nodes.len();
        self.nodes.push(Node {
            line,
            tag: tag.map(|tag| tag.into_owned()),
            content,
        });
        self.anchors.insert(anchor, index);
        Ok(Some(index))
    }

    fn sequence(&mut self, depth: usize) -> Result<Content, String> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth)? {
            items.push(item);
        }
        Ok(Content::Sequence(items))
    }

    fn mapping(&mut self, depth: usize) -> Result<Content, String> {
        let mut entries = Vec::new();
        while let Some(key) = self.node(depth)? {
            let Some(value) = self.node(depth)? else {
                return Err(error_at(self.nodes[key].line, "a key has no value"));
            };
            entries.push((key, value));
        }
        Ok(Content::Mapping(entries))
    }
}

/// The second pass, which turns nodes into JSON and writes out aliases and references.
struct Resolver<'a> {
    nodes: &'a [Node],
    top_level: HashMap<&'a str, usize>,
    /// Roughly the bytes of the result so far.
    size: usize,
}

impl Resolver<'_> {
    fn value(&mut self, index: usize, depth: usize) -> Result<Value, String> {
        let Node { line, tag, content } = &self.nodes[index];
        if depth > MAX_DEPTH {
            return Err(error_at(*line, "refers to itself, or is nested too deeply"));
        }
        let is_string = tag
            .as_ref()
            .is_some_and(|tag| tag.is_yaml_core_schema() && tag.suffix == "str");
        let tag = tag
            .as_ref()
            .filter(|tag| !tag.is_yaml_core_schema())
            .map(Tag::to_string);
        let text_size = if let Content::Scalar(text, _) = content {
            text.len()
        } else {
            0
        };
        self.grow(
            size_of::<Value>() + text_size + tag.as_ref().map_or(0, String::len),
            *line,
        )?;

        Ok(match (content, tag.as_deref()) {
            (Content::Scalar(text, _), Some("!ref" | "!copy")) => self
                .reference(text, depth + 1)?
                .unwrap_or_else(|| text.as_str().into()),
            (Content::Scalar(text, ScalarStyle::Plain), Some(tag)) if text.is_empty() => {
                serde_json::json!({"!": tag})
            }
            (Content::Scalar(text, ScalarStyle::Plain), _) if !is_string => typed(text),
            (Content::Scalar(text, _), _) => text.as_str().into(),
            (Content::Sequence(items), _) => items
                .iter()
                .map(|&item| self.value(item, depth + 1))
                .collect::<Result<_, _>>()?,
            (Content::Mapping(entries), tag) => {
                let mut mapping = self.mapping(entries, depth + 1)?;
                if let Some(tag) = tag {
                    mapping.insert("!".to_owned(), tag.into());
                }
                mapping.into()
            }
        })
    }

    fn mapping(
        &mut self,
        entries: &[(usize, usize)],
        depth: usize,
    ) -> Result<Map<String, Value>, String> {
        let mut mapping = Map::new();
        let mut defaults = Value::Null;
        for &(key, node) in entries {
            let line = self.nodes[key].line;
            let key = self.nodes[key].as_key()?;
            self.grow(key.len(), line)?;
            let value = self.value(node, depth)?;
            if key == "<<" {
                defaults = value;
            } else if mapping.insert(key.to_owned(), value).is_some() {
                return Err(error_at(line, &format!("`{key}` is given twice")));
            }
        }
        merge(&mut mapping, defaults);
        Ok(mapping)
    }

    fn grow(&mut self, bytes: usize, line: usize) -> Result<(), String> {
        self.size += bytes;
        if self.size > MAX_SIZE {
            Err(error_at(
                line,
                "too large once its references are written out",
            ))
        } else {
            Ok(())
        }
    }

    /// `None` if the expression is neither a top-level key nor a product of numbers.
    fn reference(&mut self, expression: &str, depth: usize) -> Result<Option<Value>, String> {
        let mut factors = Vec::new();
        for factor in expression.split('*').map(str::trim) {
            let key = factor
                .strip_prefix('<')
                .and_then(|factor| factor.strip_suffix('>'));
            factors.push(match key.and_then(|key| self.top_level.get(key)) {
                Some(&node) => Some(self.value(node, depth)?),
                None => number(factor).map(Value::Number),
            });
        }
        Ok(factors
            .into_iter()
            .reduce(|left, right| product(&left?, &right?))
            .flatten())
    }
}

/// YAML's `<<` key. What the mapping says itself comes first.
fn merge(mapping: &mut Map<String, Value>, defaults: Value) {
    match defaults {
        Value::Array(several) => {
            for defaults in several {
                merge(mapping, defaults);
            }
        }
        Value::Object(defaults) => {
            for (key, value) in defaults {
                mapping.entry(key).or_insert(value);
            }
        }
        _ => {}
    }
}

fn product(left: &Value, right: &Value) -> Option<Value> {
    match left.as_i64().zip(right.as_i64()) {
        Some((left, right)) => left.checked_mul(right).map(Value::from),
        None => Number::from_f64(left.as_f64()? * right.as_f64()?).map(Value::Number),
    }
}

/// The value of an unquoted scalar.
fn typed(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => number(plain).map_or_else(|| plain.into(), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if text.starts_with('_') {
        return None;
    }
    let digits = text.replace('_', "");
    if let Ok(integer) = digits.parse::<i64>() {
        return Some(integer.into());
    }
    Number::from_f64(digits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    const TINY: &str = include_str!(
        "../../../../tests/fixtures/cosyvoice3/recipes/tiny-base/files/cosyvoice3.yaml"
    );

    #[test]
    fn reads_the_tiny_recipe() {
        let config = parse(TINY).unwrap();
        for (pointer, value) in [
            ("/__set_seed1", json!([7])),
            ("/llm/!", json!("!new:cosyvoice.llm.llm.CosyVoice3LM")),
            ("/llm/llm_input_size", json!(64)),
            ("/llm/llm/pretrain_path", json!("")),
            ("/flow/decoder/cfm_params/content/sigma_min", json!(1e-6)),
            ("/flow/decoder/estimator/static_chunk_size", json!(10)),
            (
                "/flow/decoder/estimator/num_decoding_left_chunks",
                json!(-1),
            ),
            ("/hift/resblock_dilation_sizes/2", json!([1, 3, 5])),
            ("/feat_extractor/fmax", json!(null)),
            ("/feat_extractor/center", json!(false)),
            (
                "/data_pipeline/0",
                json!({"!": "!name:cosyvoice.dataset.processor.parquet_opener"}),
            ),
            (
                "/data_pipeline/1/feat_extractor/sampling_rate",
                json!(24000),
            ),
        ] {
            assert_eq!(config.pointer(pointer), Some(&value), "{pointer}");
        }
        assert_eq!(
            parse(&format!("\u{feff}{}", TINY.replace('\n', "\r\n"))),
            Ok(config)
        );
    }

    #[test]
    fn types_values_and_evaluates_what_it_can() {
        for (text, value) in [
            ("True", json!(true)),
            ("'True'", json!("True")),
            ("\"12\"", json!("12")),
            ("!!str 12", json!("12")),
            ("24_000", json!(24000)),
            ("nan", json!("nan")),
            ("", json!(null)),
            (
                "{a: 1, <<: &x {a: 2, b: 3}, c: *x}",
                json!({"a": 1, "b": 3, "c": {"a": 2, "b": 3}}),
            ),
            ("!ref <six>", json!(6)),
            ("!ref 2 * <six>*<six>", json!(72)),
            ("!ref <six> * 0.5", json!(3.0)),
            (
                "!ref <six> * 9223372036854775807",
                json!("<six> * 9223372036854775807"),
            ),
            ("!ref <six> ** 2", json!("<six> ** 2")),
            ("!ref <folder> * 2", json!("<folder> * 2")),
            ("!ref <folder>/<six>", json!("<folder>/<six>")),
            ("!ref <missing>", json!("<missing>")),
        ] {
            let config = parse(&format!(
                "value: {text}\nsix: !ref <three> * 2\nthree: 3\nfolder: out"
            ))
            .unwrap();
            assert_eq!(config["value"], value, "{text}");
        }
    }

    #[test]
    fn errors_give_the_line() {
        for (text, start) in [
            ("# nothing", "line 1: the file is empty"),
            ("\n- 1", "line 2: expected a mapping"),
            ("a: 1\nb: c: d", "line 2: "),
            ("a: 1\r\nb: 2\r\na: 3", "line 3: `a` is given twice"),
            ("a: 1\n[b]: 2", "line 2: expected a plain key"),
            ("a: 1\n---\na: 2", "line 3: expected only one document"),
            ("a: 1\nb: [!ref <b>]", "line 2: refers to itself"),
            ("a: 1\nb: &b [*b]", "line 2: an alias refers to itself"),
            (
                &format!("a:\n{}1", "- ".repeat(100_000)),
                "line 2: nested too deeply",
            ),
            (&format!("a: 1\nb: {}", "[".repeat(100_000)), "line 2: "),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn refuses_files_that_expand_without_end() {
        for doubled in ["[*kN, *kN]", "[!ref <kN>, !ref <kN>]", "!ref <kN> * <kN>"] {
            let level = |n: usize| {
                format!(
                    "k{0}: &k{0} {1}\n",
                    n + 1,
                    doubled.replace('N', &n.to_string())
                )
            };
            let error = parse(&format!(
                "k0: &k0 1\n{}",
                (0..30).map(level).collect::<String>()
            ))
            .unwrap_err();
            assert!(error.contains("too large"), "{error}");
        }
    }
}
