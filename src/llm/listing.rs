//! Reads a published catalogue: that of models.dev, or LiteLLM's.

use std::collections::BTreeMap;

use serde_json::Value;

use reyn_host::config::{MediaKind, ModelCatalogue, ModelFacts, Price};

/// An entry that cannot be read costs only itself.
pub fn read(document: &Value) -> ModelCatalogue {
    let mut catalogue = ModelCatalogue::default();
    for (key, entry) in document.as_object().into_iter().flatten() {
        if let Some(models) = entry["models"].as_object() {
            let provider = if key == "google" { "gemini" } else { key };
            let named = |(name, model)| (format!("{provider}/{name}"), of_models_dev(model));
            catalogue.models.extend(models.iter().map(named));
            if let Some(address) = entry["api"].as_str() {
                catalogue.providers.insert(address.trim_end_matches('/').into(), provider.into());
            }
        } else {
            let name = match entry["litellm_provider"].as_str() {
                Some(provider) if !key.contains('/') => format!("{provider}/{key}"),
                _ => key.clone(),
            };
            catalogue.models.insert(name, of_litellm(entry));
        }
    }
    for facts in catalogue.models.values_mut() {
        fill_cache_prices(&mut facts.prices);
    }
    catalogue.models.retain(|_, facts| *facts != ModelFacts::default());
    catalogue
}

/// A dearer tier that names none has the same discount as the first.
fn fill_cache_prices(prices: &mut BTreeMap<u64, Price>) {
    let Some(base) = prices.get(&0).copied().filter(|base| base.input > 0.0) else { return };
    for price in prices.values_mut() {
        let scale = price.input / base.input;
        price.cached_input = price.cached_input.or(base.cached_input.map(|each| each * scale));
        price.cache_write = price.cache_write.or(base.cache_write.map(|each| each * scale));
    }
}

fn of_models_dev(model: &Value) -> ModelFacts {
    let (cost, limit) = (&model["cost"], &model["limit"]);
    let price = |cost: &Value| {
        price(["input", "output", "cache_read", "cache_write"].map(|side| cost[side].as_f64()))
    };
    let tiers = cost["tiers"].as_array().into_iter().flatten();
    let mut prices: BTreeMap<_, _> =
        tiers.filter_map(|tier| Some((tier["tier"]["size"].as_u64()?, price(tier)?))).collect();
    if prices.is_empty() {
        prices.extend(price(&cost["context_over_200k"]).map(|price| (200_000, price)));
    }
    prices.extend(price(cost).map(|price| (0, price)));
    let inputs = model["modalities"]["input"].as_array();
    ModelFacts {
        context: tokens(&limit["input"]).or(tokens(&limit["context"])),
        longest_reply: tokens(&limit["output"]),
        prices,
        media: inputs.map(|all| kinds(all.contains(&"image".into()), all.contains(&"pdf".into()))),
        reasons: model["reasoning"].as_bool(),
    }
}

fn of_litellm(model: &Value) -> ModelFacts {
    const SIDES: [&str; 4] = [
        "input_cost_per_token",
        "output_cost_per_token",
        "cache_read_input_token_cost",
        "cache_creation_input_token_cost",
    ];
    let tier = |field: &String| {
        let suffix = field.strip_prefix(SIDES[0])?;
        let thousands: u32 = match suffix {
            "" => 0,
            _ => suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse().ok()?,
        };
        let each = SIDES.map(|side| Some(model[format!("{side}{suffix}")].as_f64()? * 1e6));
        Some((u64::from(thousands) * 1000, price(each)?))
    };
    let takes_pdfs = model["supports_pdf_input"] == true;
    ModelFacts {
        context: tokens(&model["max_input_tokens"]),
        longest_reply: tokens(&model["max_output_tokens"]),
        prices: model.as_object().into_iter().flat_map(|it| it.keys()).filter_map(tier).collect(),
        media: model["supports_vision"].as_bool().map(|images| kinds(images, takes_pdfs)),
        reasons: model["supports_reasoning"].as_bool(),
    }
}

fn price(sides: [Option<f64>; 4]) -> Option<Price> {
    let [input, output, cached_input, cache_write] =
        sides.map(|dollars| dollars.filter(|dollars| (0.0..1e9).contains(dollars)));
    Some(Price { input: input?, output: output?, cached_input, cache_write })
}

pub fn tokens(count: &Value) -> Option<usize> {
    count.as_f64().filter(|count| (256.0..=1e9).contains(count)).map(|count| count as usize)
}

pub fn kinds(images: bool, pdfs: bool) -> Vec<MediaKind> {
    images.then_some(MediaKind::Image).into_iter().chain(pdfs.then_some(MediaKind::Pdf)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dearer_tier_keeps_the_discount_for_cached_input() {
        let cost = serde_json::json!({"input": 1, "output": 1, "cache_read": 0.25, "context_over_200k": {"input": 2, "output": 2}});
        let catalogue = read(&serde_json::json!({"p": {"models": {"m": {"cost": cost}}}}));
        assert_eq!(catalogue.models["p/m"].prices[&200_000].cached_input, Some(0.5));
    }
}
