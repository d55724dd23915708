//! Measures how soon the dashboard shows a host whose network is cut.

use cutover_testkit::Dashboard;

use crate::boot;
use crate::page::{Report, SECONDS};
use crate::sampling::{rounds, time};

pub fn measure(samples: usize) -> Report {
    let fleet = boot(3);
    let mut project = fleet.project("hello");
    project.deploy("v1").ok();
    let (mut browser, dashboard) = (fleet.browser(), Dashboard::start(&project, ""));
    browser.open(&dashboard.urls()[1]);
    let [shown] = rounds(samples, |_| {
        fleet.hosts[1].join();
        browser.until_reading("#headline", "3 of 3 hosts");
        fleet.hosts[1].cut();
        [time(|| browser.until_reading("#hosts", "root@h2 unreachable"))]
    });

    let (mut report, unit) = (Report::default(), SECONDS.to_places(1));
    let title = "From a cut cable until the page says so";
    let row = [title.to_owned(), unit.show(shown.median), unit.show(shown.worst)];
    report.table(["Time", "Median", "Worst"], [row]);
    report.bars(title, unit, &[("Median", shown.median), ("Worst", shown.worst)], &[]);
    report
}
