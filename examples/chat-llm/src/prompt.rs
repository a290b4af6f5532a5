//! ChatML prompts. The checkpoint's template is searched for the ways in which ChatML varies, and never run.

use plugin_api::chat::{Author, Message, Part};
use plugin_api::{Error, Host, Json, Result, Span, require};

pub struct ChatMl {
    /// For a conversation that does not begin with its own.
    default_system: Option<String>,
    /// Qwen3 is shown its earlier replies without their reasoning.
    drops_reasoning: bool,
}

impl ChatMl {
    pub fn read(host: &Host) -> Result<Self> {
        let template = match host.text("chat_template.jinja")? {
            Some(template) => Some(template),
            None => host.json::<Json>("tokenizer_config.json")?["chat_template"]
                .as_str()
                .map(String::from),
        };
        let missing = "there is no chat_template.jinja, and no `chat_template` string in tokenizer_config.json";
        Self::new(&template.ok_or_else(|| Error::failed(missing))?)
    }

    fn new(template: &str) -> Result<Self> {
        let template = template.replace("\\n", "\n").replace("\\'", "'");
        require!(
            template.contains("<|im_start|>assistant\n") && template.contains("<|im_end|>"),
            "the chat template is not ChatML, the only one that is supported"
        );
        require!(
            !template.contains("bos_token"),
            "the chat template adds `bos_token`, so it is not plain ChatML"
        );
        // Where the turn's content is a variable, a quote or a brace follows its header.
        let mut system_turns = template.split("<|im_start|>system\n").skip(1);
        let literal = system_turns.find(|turn| !turn.starts_with(['\'', '"', '{']));
        Ok(Self {
            default_system: literal
                .and_then(|turn| turn.split_once("<|im_end|>"))
                .map(|(text, _)| text.into()),
            drops_reasoning: template.contains("split('</think>')"),
        })
    }

    pub fn spans(&self, messages: &[Message]) -> Vec<Span> {
        let has_system = messages
            .first()
            .is_some_and(|first| first.author == Author::System);
        let system = self
            .default_system
            .clone()
            .filter(|_| !has_system)
            .map(|text| ("system", text));
        let mut spans = Vec::new();
        for (role, text) in system
            .into_iter()
            .chain(messages.iter().map(|message| self.turn(message)))
        {
            // Only a trusted span can hold control tokens, so a message cannot forge a turn.
            spans.push(Span::Trusted(format!("<|im_start|>{role}\n")));
            spans.push(Span::Text(text));
            spans.push(Span::Trusted("<|im_end|>\n".into()));
        }
        spans.push(Span::Trusted("<|im_start|>assistant\n".into()));
        spans
    }

    fn turn(&self, message: &Message) -> (&'static str, String) {
        // The host refuses media, since the plugin's offer names none.
        let texts = message.parts.iter().map(|part| {
            if let Part::Text(text) = part {
                text.as_str()
            } else {
                ""
            }
        });
        let text = String::from_iter(texts);
        match message.author {
            Author::System => ("system", text),
            Author::User => ("user", text),
            Author::Assistant => match text
                .rsplit_once("</think>")
                .filter(|_| self.drops_reasoning)
            {
                Some((_, answer)) => ("assistant", answer.trim_start_matches('\n').into()),
                None => ("assistant", text),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &str = r"{{ '<|im_end|>\n<|im_start|>assistant\n' }}";

    #[test]
    fn only_a_literal_system_turn_is_the_default() {
        let given = r"{{ '<|im_start|>system\n' + messages[0].content + '<|im_end|>\n' }}";
        let literal = r"{{ '<|im_start|>system\nDon\'t shout.<|im_end|>\n' }}";
        let default = |parts: &[&str]| ChatMl::new(&parts.concat()).unwrap().default_system;
        assert_eq!(default(&[given, REPLY]), None);
        assert_eq!(
            default(&[given, literal, REPLY]).as_deref(),
            Some("Don't shout.")
        );
    }

    #[test]
    fn reasoning_is_dropped_only_if_the_template_does_so() {
        let parts = vec![Part::Text("<think>Hm.</think>\n\nYes.".into())];
        let reply = Message {
            author: Author::Assistant,
            parts,
        };
        let shown = |template: &str| ChatMl::new(template).unwrap().turn(&reply).1;
        assert_eq!(shown(REPLY), "<think>Hm.</think>\n\nYes.");
        assert_eq!(
            shown(&[REPLY, "{{ text.split('</think>')[-1] }}"].concat()),
            "Yes."
        );
    }
}
