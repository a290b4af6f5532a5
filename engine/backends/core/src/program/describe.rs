//! Names a node in an error, so that a plugin's author can find it.

use plugin_api::op::{Node, Op};

/// Such as "value 3 (Conv1d, labelled `mel`)".
pub(super) fn describe_node(nodes: &[Node], index: usize) -> String {
    let node = &nodes[index];
    let op = match &node.op {
        Op::Custom { name, .. } => format!("the custom op `{name}`"),
        // An op's debug text begins with the name of its variant.
        op => format!("{op:?}")
            .chars()
            .take_while(char::is_ascii_alphanumeric)
            .collect(),
    };
    match &node.label {
        Some(label) => format!("value {index} ({op}, labelled `{label}`)"),
        None => format!("value {index} ({op})"),
    }
}
