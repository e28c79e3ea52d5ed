//! A disk that is really full. These tests mount one, and so need root.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use rusqlite::Connection;

use crate::reserve::{bridge, fill, fill_history, retain_many};
use crate::rig::Version::{V3, V5};
use crate::rig::*;

/// Mounted on a site's data folder until it is dropped.
struct Tmpfs(PathBuf);

impl Tmpfs {
    fn mount(site: &Site, size: &str) -> Tmpfs {
        let folder = site.path("data");
        fs::create_dir(&folder).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]).arg(&folder);
        assert!(mount.status().unwrap().success(), "cannot mount a tmpfs");
        Tmpfs(folder)
    }

    /// As another program would.
    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.0.join("other")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn empty(&self) {
        fs::remove_file(self.0.join("other")).unwrap();
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let status = Command::new("umount").arg("--lazy").arg(&self.0).status();
        assert!(status.is_ok_and(|status| status.success()) || std::thread::panicking());
    }
}

async fn retained(site: &Site) -> usize {
    site.start().subscriber(V3, "s", "local/#").await.received().await.len()
}

#[tokio::test]
#[ignore = "mounts a tmpfs"]
async fn the_history_gives_way_on_a_tmpfs_that_is_smaller_than_the_quota() {
    let site = Site::new("");
    let _disk = Tmpfs::mount(&site, "8m");
    let mut gateway = site.start();
    fill_history(&mut gateway, 4_000_000).await;
    retain_many(&mut gateway.client(V5, "d").await, 250, 20_000).await;
    drop(gateway);
    assert_eq!(retained(&site).await, 250);
}

#[tokio::test]
#[ignore = "mounts a tmpfs"]
async fn the_history_gives_way_on_a_tmpfs_that_another_program_keeps_full() {
    for restarts in [false, true] {
        let site = Site::new("");
        let disk = Tmpfs::mount(&site, "32m");
        let mut gateway = site.start();
        fill_history(&mut gateway, 3_000_000).await;
        if restarts {
            gateway.stop().await;
            disk.fill();
            gateway = site.start();
        }
        let mut device = gateway.client(V5, "d").await;
        for number in 0..120 {
            disk.fill();
            device.retain(&format!("local/{number}"), [0xff; 20_000]).await;
        }
        drop(gateway);
        assert_eq!(retained(&site).await, 120);
    }
}

#[tokio::test]
#[ignore = "mounts a tmpfs"]
async fn a_spool_leaves_a_reserve_on_a_tmpfs_and_goes_on_when_there_is_room() {
    let upstream = Gateway::start();
    let link = Proxy::to(upstream.port).await.unwrap();
    let site = Site::new(&bridge("up", link.port, "'up'"));
    let disk = Tmpfs::mount(&site, "8m");
    site.write("data/other", vec![0; 4 << 20]);
    let mut gateway = site.start();
    let mut device = gateway.client(V5, "d").await;
    assert!(fill(&mut device, "up").await > 80);
    retain_many(&mut device, 100, 200).await;
    disk.empty();
    gateway.measures("storage_failing", |failing| failing == 0).await;
    device.publish("up", [0xff; 20_000]).await;
}

#[tokio::test]
#[ignore = "mounts a tmpfs"]
async fn clearing_retained_messages_makes_room_on_a_tmpfs_that_they_have_filled() {
    let site = Site::new("");
    let _disk = Tmpfs::mount(&site, "4m");
    let mut gateway = site.start();
    let (mut device, mut count) = (gateway.client(V5, "d").await, 0);
    while device.send(Outgoing::new(&format!("local/{count}"), [0xff; 20_000]).retained()).await {
        count += 1;
    }
    device.send_all((0..10).map(|number| Outgoing::new(&format!("local/{number}"), "").retained())).await;
    gateway.measures("storage_failing", |failing| failing == 0).await;
    drop(gateway);
    assert_eq!(retained(&site).await, count + 1 - 10);
}

#[tokio::test]
#[ignore = "mounts a tmpfs"]
async fn format_1_opens_on_a_tmpfs_with_no_room_for_the_newer_tables() {
    let site = Site::new("");
    let disk = Tmpfs::mount(&site, "4m");
    let database = Connection::open(site.path("data/tildemq.db")).unwrap();
    database.execute_batch(concat!(include_str!("data/format-1.sql"), "PRAGMA journal_mode = WAL")).unwrap();
    drop(database);
    disk.fill();
    let mut gateway = site.start();
    let mut client = gateway.subscriber(V5, "c", "lab/#").await;
    assert_eq!(client.texts().await, ["86"]);
    assert!(!client.send(Outgoing::new("local/0", "x").retained()).await);
    disk.empty();
    gateway.measures("storage_failing", |failing| failing == 0).await;
    drop(gateway);
    assert_eq!(retained(&site).await, 1);
}
