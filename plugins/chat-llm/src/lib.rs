//! Only the export is here, so that the engine can also link `model/` in without a clash of
//! symbols.

plugin_api::export_plugin!(chat_llm_model::ChatLlm);
