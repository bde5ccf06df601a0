//! An HTTP server on loopback that answers as a function says, and keeps each request.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST /items?page=2`.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` gets the request and how many came before it. It returns the status, any header
    /// lines, and the body.
    pub fn start(
        answer: impl Fn(&Request, usize) -> (u16, String, String) + Send + Sync + 'static,
    ) -> Self {
        let (listener, requests) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (url, kept, answer) = (
            format!("http://{}", listener.local_addr().unwrap()),
            requests.clone(),
            Arc::new(answer),
        );
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (kept, answer, mut stream) =
                    (kept.clone(), answer.clone(), BufReader::new(stream));
                std::thread::spawn(move || {
                    while let Some(request) = next_request(&mut stream) {
                        let earlier = {
                            let mut kept = kept.lock().unwrap();
                            kept.push(request.clone());
                            kept.len() - 1
                        };
                        let (status, headers, body) = answer(&request, earlier);
                        let reply = format!(
                            "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}",
                            body.len()
                        );
                        if status == 0 || stream.get_mut().write_all(reply.as_bytes()).is_err() {
                            break;
                        }
                    }
                });
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// A status of 0 closes the connection.
pub fn status(status: u16) -> (u16, String, String) {
    (status, String::new(), String::new())
}

fn next_request(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut lines = stream.by_ref().lines().map_while(Result::ok);
    let line = lines.next()?.strip_suffix(" HTTP/1.1")?.to_owned();
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()))
    };
    let headers: HashMap<_, _> = lines.map_while(header).collect();
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).ok()?;
    Some(Request { line, headers, body: String::from_utf8(body).unwrap() })
}
