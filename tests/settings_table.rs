//! The table in `docs/settings.md` says what the code says.
#![cfg(feature = "std")]

#[test]
fn the_table_has_each_setting_with_its_meaning_and_default() {
    let page = include_str!("../docs/settings.md").replace('`', "");
    let rows = page.lines().filter(|line| line.starts_with("| FI_")).map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        format!("{}: {} (default: {})", cells[1], cells[2], cells[3])
    });
    let settings = ringfab::settings().map(|setting| format!("{}: {}", setting.name, setting.help));
    assert_eq!(rows.collect::<Vec<_>>(), settings.collect::<Vec<_>>());
}
