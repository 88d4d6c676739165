//! Writes values as TOML that reads well in a diff.

use serde::Serialize;
use toml_edit::{Array, Item, Table, Value};

/// The tables of the first levels get headings, and below them each entry of a list of tables has a line.
pub fn tables(value: &impl Serialize) -> String {
    let mut document = toml_edit::ser::to_document(value).expect("our own types are tables");
    expand(document.as_table_mut());
    document.to_string().trim_start().to_owned()
}

fn expand(table: &mut Table) {
    table.set_implicit(true);
    let has_plain_values = table.iter().any(|(_, item)| !item.is_inline_table() && !is_list_of_tables(item));
    for (_, item) in table.iter_mut() {
        if let Some(list) = item.as_array_mut().filter(|list| list.iter().any(Value::is_inline_table)) {
            spread(list);
        } else if item.is_inline_table() && !has_plain_values {
            let mut inner = std::mem::take(item).into_table().expect("it is an inline table");
            expand(&mut inner);
            *item = Item::Table(inner);
        }
    }
}

/// Gives each entry a line.
pub fn spread(list: &mut Array) {
    list.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n  "));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

fn is_list_of_tables(item: &Item) -> bool {
    item.as_array().is_some_and(|list| list.iter().all(Value::is_inline_table))
}
