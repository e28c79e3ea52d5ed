//! A folder with a config and its files, which outlasts the gateways that are started in it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Authority, Gateway};

pub struct Site(TempDir);

/// How a command ended.
pub struct Outcome {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    pub fn objects(&self) -> Vec<Value> {
        self.output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Site {
    pub fn new(config: &str) -> Site {
        let site = Site(tempfile::tempdir().unwrap());
        site.configure(config);
        site
    }

    /// With a user of each name, whose password is that name too.
    pub fn with_users(config: &str, users: &[&str]) -> Site {
        let site = Site::new(&format!("password_file = 'passwords'\n{config}"));
        users.iter().for_each(|user| assert_eq!(site.run(&["user", "add", user], user).code, 0));
        site
    }

    /// With each file that the examples name.
    pub fn furnished(config: &str) -> Site {
        let (site, authority) = (Site::new(config), Authority::new());
        ["oak.csv", "elm.csv"].into_iter().for_each(|name| site.write(name, "Device,Room\nprobe,Lab"));
        ["passwords", "acl"].iter().for_each(|name| site.write(name, ""));
        site.write("smtp-password", "x");
        site.write("chat-url", "https://chat.example.com/hooks/x");
        ["server", "gateway"].iter().for_each(|name| authority.issue_to(&site, name));
        site.write("assets.csv", "device,floor\nprobe,2\n");
        site.write(
            "terms.ics",
            "BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART:20260302\nEND:VEVENT\nEND:VCALENDAR\n",
        );
        site.write("ca.pem", authority.pem());
        fs::create_dir(site.path("profiles")).unwrap();
        let table = concat!(env!("CARGO_MANIFEST_DIR"), "/../plugin/relatedness/data/english.table");
        std::os::unix::fs::symlink(table, site.path("site.table")).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn configure(&self, config: &str) {
        self.write("tildemq.toml", config);
    }

    /// Serves with the data folder `data`, on a free port unless the config has listeners.
    pub fn start(&self) -> Gateway {
        let [config, data] = ["tildemq.toml", "data"].map(|name| self.path(name).display().to_string());
        let has_listeners = fs::read_to_string(&config).is_ok_and(|text| text.contains("listener"));
        let arguments = ["serve", "--config", &config, "--data", &data, "--listen", "127.0.0.1:0"];
        Gateway::run(&arguments[..if has_listeners { 5 } else { 7 }])
    }

    pub fn run(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        self.write("input", input);
        let mut command = Command::new(env!("CARGO_BIN_EXE_tildemq"));
        let done = command
            .args(arguments)
            .current_dir(&self.0)
            .stdin(File::open(self.path("input")).unwrap())
            .output()
            .unwrap();
        let [output, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { code: done.status.code().unwrap(), output, errors }
    }

    /// The size of all files in the data folder.
    pub fn data_bytes(&self) -> u64 {
        fs::read_dir(self.path("data")).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
    }
}
