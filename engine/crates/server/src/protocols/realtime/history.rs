//! The items of a session's conversation, in order.

use descant_session::request::Conversation;
use plugin_api::Error;
use plugin_api::chat::Author;
use serde_json::Value;

use super::item::{Body, Item, estimate_tokens};
use super::settings::read_number;
use crate::error::ApiError;
use crate::memory::Charge;

/// Only a conversation that may not drop its items gets this many.
const MAX_ITEMS: usize = 4096;
/// The share of a model's context that the prompt may fill. The rest is for the reply.
const PROMPT_SHARE: f64 = 0.75;
/// Dropping a turn makes the cached prefix useless, so many turns are dropped at once.
const DEFAULT_RETENTION_RATIO: f64 = 0.5;

pub struct History {
    items: Vec<Item>,
    charge: Charge,
}

/// When a conversation drops its oldest turns, and how many.
#[derive(Clone, Copy)]
pub struct Truncation {
    max_tokens: usize,
    /// The share of the tokens that is left after turns have been dropped.
    retention_ratio: f64,
}

impl Truncation {
    /// Reads the session's `truncation`, for a model with this `context`. `None` keeps every turn.
    pub fn read(settings: &Value, context: usize) -> Result<Option<Self>, Error> {
        let asked = &settings["truncation"];
        if asked == "disabled" {
            return Ok(None);
        }
        if !asked.is_null() && !asked.is_object() && asked != "auto" {
            let problem = "must be \"auto\", \"disabled\" or an object with a `retention_ratio`";
            return Err(Error::invalid("truncation", problem));
        }
        let ratio = read_number(
            "truncation.retention_ratio",
            &asked["retention_ratio"],
            0.0..=1.0,
        )?;
        let limit = &asked["token_limits"]["post_instructions"];
        let limit = read_number(
            "truncation.token_limits.post_instructions",
            limit,
            0.0..=1e9,
        )?;

        let instructions = settings["instructions"].as_str().unwrap_or_default();
        let taken = estimate_tokens(instructions) + settings["tools"].to_string().len() / 3;
        let room = ((context as f64 * PROMPT_SHARE) as usize).saturating_sub(taken);
        Ok(Some(Self {
            max_tokens: limit.map_or(room, |limit| room.min(limit as usize)),
            retention_ratio: ratio.unwrap_or(DEFAULT_RETENTION_RATIO),
        }))
    }
}

impl History {
    pub fn new(charge: Charge) -> Self {
        Self {
            items: Vec::new(),
            charge,
        }
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.items.iter().position(|item| item.id == id)
    }

    /// The id of the item that comes before the one at `position`.
    pub fn id_before(&self, position: usize) -> Option<&str> {
        self.items[..position].last().map(|item| item.id.as_str())
    }

    /// Adds a client's item, unless it would pass a limit.
    pub fn insert(&mut self, position: usize, item: Item) -> Result<(), ApiError> {
        if self.items.len() >= MAX_ITEMS {
            let problem =
                format!("would be one more than the {MAX_ITEMS} that a conversation holds");
            return Err(Error::invalid("item", problem).into());
        }
        self.charge.grow(item.bytes())?;
        self.items.insert(position, item);
        Ok(())
    }

    /// Adds an item that a model has made, which is in memory already.
    pub fn insert_output(&mut self, position: usize, item: Item) {
        self.items.insert(position, item);
        self.recount();
    }

    /// Changes the item at `position`.
    pub fn change(&mut self, position: usize, change: impl FnOnce(&mut Item)) {
        change(&mut self.items[position]);
        self.recount();
    }

    pub fn remove(&mut self, position: usize) {
        self.items.remove(position);
        self.recount();
    }

    /// Whether the user has had the last word.
    pub fn awaits_answer(&self) -> bool {
        let is_said = |item: &&Item| !item.is_blank() && item.author() != Some(Author::System);
        let last = self.items.iter().rfind(is_said);
        last.is_some_and(|item| {
            item.author() == Some(Author::User) || matches!(item.body, Body::CallOutput { .. })
        })
    }

    /// Drops the oldest turns if the conversation has grown too long.
    pub fn fit(&mut self, truncation: Truncation) {
        if self.tokens() > truncation.max_tokens {
            let target = truncation.max_tokens as f64 * truncation.retention_ratio;
            self.drop_turns(target as usize);
        }
    }

    /// Drops the older half of a conversation that a model has found too long.
    pub fn halve(&mut self) {
        self.drop_turns(self.tokens() / 2);
    }

    /// Drops whole turns until at most `target` tokens are left. A turn starts with a message of the
    /// user's. The last turn stays, and so does every system message.
    fn drop_turns(&mut self, target: usize) {
        let mut tokens_left = self.tokens();
        let mut first_kept = 0;
        for (position, item) in self.items.iter().enumerate() {
            if item.author() == Some(Author::User) {
                first_kept = position;
                if tokens_left <= target {
                    break;
                }
            }
            if item.author() != Some(Author::System) {
                tokens_left -= item.tokens();
            }
        }
        let kept = self.items.split_off(first_kept);
        self.items
            .retain(|item| item.author() == Some(Author::System));
        self.items.extend(kept);
        self.recount();
    }

    fn tokens(&self) -> usize {
        self.items.iter().map(Item::tokens).sum()
    }

    /// About how much memory the items take.
    pub fn bytes(&self) -> usize {
        self.items.iter().map(Item::bytes).sum()
    }

    fn recount(&mut self) {
        self.charge.resize_unchecked(self.bytes());
    }
}

/// Adds `items` to what a chat model is asked. Chat servers refuse a call that its result does not
/// follow at once, so a call is given only with its result, and in that result's place.
pub fn add_items(items: &[Item], with_tools: bool, conversation: &mut Conversation) {
    for item in items.iter().filter(|item| !item.is_blank()) {
        if let Some(sound) = item.sound() {
            conversation.add_sound(sound.url.clone());
        } else if let Some(author) = item.author() {
            conversation.add_text(author, item.text());
        } else if with_tools && let Body::CallOutput { call_id, output } = &item.body {
            // A server may give calls of different turns the same id, so the search goes backwards.
            let earlier = items.iter().rev().skip_while(|other| other.id != item.id);
            let call = earlier
                .filter_map(Item::call)
                .find(|call| call.id == *call_id);
            if let Some(call) = call {
                conversation.add_tool_use(call.clone(), output.clone());
            }
        }
    }
}
