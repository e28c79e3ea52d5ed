//! The first Mosquitto on `PATH`, with the plugin that `TILDEMQ_MOSQUITTO_PLUGIN` names.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::{Client, Login, Site, TIMEOUT, Version};

pub struct Mosquitto<'a> {
    site: &'a Site,
    pub port: u16,
    process: Child,
}

fn program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join("mosquitto")).find(|file| file.is_file()).expect("no Mosquitto on PATH")
}

impl Mosquitto<'_> {
    pub fn is_2_0() -> bool {
        let help = Command::new(program()).arg("-h").output().unwrap().stdout;
        String::from_utf8_lossy(&help).contains("version 2.0.")
    }

    /// One of Mosquitto's own plugins: in the `lib` folder beside the program's, or wherever the loader finds it.
    pub fn own_plugin(name: &str) -> String {
        let name = format!("mosquitto_{name}.so");
        let beside = program().with_file_name("../lib").join(&name);
        if beside.is_file() { beside.display().to_string() } else { name }
    }

    /// Each way in which this version can be given the ACL file `acl`.
    pub fn acl_configs() -> Vec<String> {
        let mut configs = vec!["acl_file acl".to_owned()];
        if !Mosquitto::is_2_0() {
            let plugin = Mosquitto::own_plugin("acl_file");
            configs.push(format!("plugin_load rules {plugin}\nplugin_opt_acl_file acl\nplugin_use rules"));
            configs.push(format!("global_plugin {plugin}\nplugin_opt_acl_file acl"));
        }
        configs
    }

    /// `lines` end its config, after the listener. Paths in them start in the site's folder, whose `.conf` files are
    /// included.
    pub fn spawn<'a>(site: &'a Site, lines: &str) -> Mosquitto<'a> {
        let plugin = fs::canonicalize(std::env::var("TILDEMQ_MOSQUITTO_PLUGIN").unwrap()).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        // Started as root, it would otherwise become a user who cannot read the folder.
        let main = format!("user root\ninclude_dir .\nlistener {port} 127.0.0.1\nallow_anonymous true\n");
        site.write("main", format!("{main}set_tcp_nodelay true\n{lines}\n"));
        site.write("tildemq.conf", format!("plugin {}\nplugin_opt_config tildemq.toml\n", plugin.display()));
        let log = File::create(site.path("log")).unwrap();
        let process =
            Command::new(program()).args(["-c", "main"]).current_dir(site.path("")).stderr(log).spawn();
        Mosquitto { site, port, process: process.unwrap() }
    }

    pub async fn start<'a>(site: &'a Site, lines: &str) -> Mosquitto<'a> {
        let mosquitto = Mosquitto::spawn(site, lines);
        mosquitto.wait_until(|| TcpStream::connect(("127.0.0.1", mosquitto.port)).is_ok()).await;
        mosquitto
    }

    fn log(&self) -> String {
        fs::read_to_string(self.site.path("log")).unwrap()
    }

    async fn wait_until(&self, is_done: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_done() {
            assert!(start.elapsed() < TIMEOUT, "{}", self.log());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn logged(&self, text: &str) {
        self.wait_until(|| self.log().contains(text)).await;
    }

    /// Waits until it has noticed that a client cut its connection.
    pub async fn lost(&self, id: &str) {
        let client = format!("Client {id} ");
        self.wait_until(|| self.log().lines().any(|line| line.contains(&client) && line.contains("closed")))
            .await;
    }

    /// Pauses the process during `send`, so that it reads all that was sent in one iteration of its loop.
    pub async fn in_one_iteration(&self, send: impl FnOnce()) {
        let status = format!("/proc/{}/status", self.process.id());
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
        self.wait_until(|| fs::read_to_string(&status).unwrap().contains("(stopped)")).await;
        send();
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    pub async fn reload(&self) {
        let reloads = || self.log().matches("Reloading config").count();
        let before = reloads();
        kill_process(Pid::from_child(&self.process), Signal::HUP).unwrap();
        self.wait_until(|| reloads() > before).await;
    }

    /// Returns whether it ended well.
    pub fn ended(mut self) -> bool {
        self.process.wait().unwrap().success()
    }

    pub fn stop(self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.ended());
    }

    pub async fn login(&self, login: Login) -> Client {
        Client::connect(self.port, login).await
    }

    pub async fn subscriber(&self, login: Login, filter: &str) -> Client {
        let mut client = self.login(login).await;
        client.subscribe(filter).await;
        client
    }

    pub async fn publisher(&self) -> Client {
        self.login(Login::new(Version::V5, "publisher").user("device", "")).await
    }
}

impl Drop for Mosquitto<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
