//! Checks a model without the network, and without loading its weights.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use plugin_api::Blueprint;

use super::checked::CheckedModel;
use super::loader::{Loader, NeedsHub};
use super::settings::ModelSection;

/// What [`Loader::check_offline`] has found out about one model.
pub struct OfflineCheck {
    /// A line for the user.
    pub report: String,
    /// `None` if the model's files are on the hub.
    pub blueprint: Option<Arc<Blueprint>>,
}

impl OfflineCheck {
    fn on_the_hub(name: &str, remote: &str) -> Self {
        let report = format!(
            "{name}: the settings are valid; {remote} is no folder, so it is fetched from the \
             hub and checked at start"
        );
        Self {
            report,
            blueprint: None,
        }
    }
}

impl<'a> Loader<'a> {
    /// Checks a model without loading its weights or using the network.
    pub fn check_offline(&self, name: &'a str) -> Result<OfflineCheck> {
        let mut loader = self.clone();
        loader.stays_local = true;
        let model = ModelSection::new(self.deploy, name);
        let checkpoint = &model.config.checkpoint;
        if !loader.checkpoint(model)?.is_folder() {
            loader.check_settings_suit_a_plugin(model)?;
            return Ok(OfflineCheck::on_the_hub(name, checkpoint));
        }
        match loader.check_every_voice(model) {
            Ok(checked) => {
                let plugin_name = &checked.plugin.description.name;
                Ok(OfflineCheck {
                    report: format!("{name}: {checkpoint} fits the plugin {plugin_name}"),
                    blueprint: Some(checked.blueprint),
                })
            }
            Err(error) => {
                let NeedsHub(remote) = error.downcast()?;
                Ok(OfflineCheck::on_the_hub(name, &remote))
            }
        }
    }

    /// With no files to tell the family by, the settings have to suit one of the plugins.
    fn check_settings_suit_a_plugin(&self, model: ModelSection) -> Result<()> {
        let plugins = match self.named_plugin(model)? {
            Some(plugin) => vec![plugin],
            None => self.finder.all().collect(),
        };
        let mut first_error = None;
        for plugin in &plugins {
            let Err(error) = model.check(&plugin.description, self.registry) else {
                return Ok(());
            };
            first_error.get_or_insert(error);
        }
        Err(first_error.unwrap_or(anyhow!("no plugin was found")))
    }

    /// Checks a model with each of its separate voices, and returns it with the first.
    fn check_every_voice(&self, model: ModelSection<'a>) -> Result<CheckedModel<'a>> {
        let opened = self.open(model)?;
        if opened.voices.is_empty() {
            return self.check_opened(opened, None);
        }
        for index in 1..opened.voices.len() {
            self.check_opened(opened.clone(), Some(index))?;
        }
        self.check_opened(opened, Some(0))
    }
}
