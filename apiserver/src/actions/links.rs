//! Keeps the links and redirects of a proxied site below the proxy's path.

use std::sync::LazyLock;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures::{StreamExt, stream};
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

/// A longer page is passed on as it is.
const MAX_PAGE_BYTES: usize = 4 << 20;

fn pattern(text: &str) -> Regex {
    let bytes = syntax::Config::new().unicode(false).utf8(false).case_insensitive(true).dot_matches_new_line(true);
    Regex::builder().syntax(bytes).build(text).expect("it is a pattern")
}

/// A tag is the group. Comments and what scripts say are passed over.
static TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<!--.*?-->|(<script\b[^>]*>).*?</script|(<[a-z](?:"[^"]*"|'[^']*'|[^"'>])*>)"#));
/// Ends where the value of a link begins. Any other attribute matches whole, without the group.
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    let links = "action|background|cite|codebase|data|formaction|href|icon|longdesc|manifest|poster|src|usemap";
    pattern(&format!(r#"\s(?:{links})\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]*))|"[^"]*"|'[^']*'"#))
});

/// A site's own root, such as `http://10.244.0.9:80`, and the path at which users see it.
pub struct Mount<'a> {
    pub origin: &'a str,
    pub prefix: &'a str,
}

impl Mount<'_> {
    /// Nothing, for a link that leads to the right place already.
    fn moved(&self, link: &[u8]) -> Option<Vec<u8>> {
        let path = link.strip_prefix(self.origin.as_bytes()).unwrap_or(link);
        let is_rooted = path.starts_with(b"/") && !path.starts_with(b"//") && !path.starts_with(self.prefix.as_bytes());
        is_rooted.then(|| [self.prefix.as_bytes(), path].concat())
    }

    fn page(&self, html: &[u8]) -> Vec<u8> {
        let (mut page, mut done) = (Vec::new(), 0);
        for tag in TAG.captures_iter(html).filter_map(|found| found.iter().skip(1).flatten().next()) {
            for link in ATTRIBUTE.captures_iter(&html[tag]).filter_map(|found| found.iter().skip(1).flatten().next()) {
                let (start, end) = (tag.start + link.start, tag.start + link.end);
                if let Some(moved) = self.moved(&html[start..end]) {
                    page.extend([&html[done..start], &moved].concat());
                    done = end;
                }
            }
        }
        [&page, &html[done..]].concat()
    }

    pub async fn adjust(&self, answer: Response) -> anyhow::Result<Response> {
        let (mut head, body) = answer.into_parts();
        if let Some(moved) = head.headers.get(LOCATION).and_then(|location| self.moved(location.as_bytes())) {
            head.headers.insert(LOCATION, HeaderValue::from_bytes(&moved)?);
        }
        let is_html = head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
        if !is_html || head.headers.contains_key(CONTENT_ENCODING) || body.is_end_stream() {
            return Ok(Response::from_parts(head, body));
        }
        let (mut pieces, mut html) = (body.into_data_stream(), Vec::new());
        while let Some(piece) = pieces.next().await {
            html.extend(piece?);
            if html.len() > MAX_PAGE_BYTES {
                return Ok(Response::from_parts(
                    head,
                    Body::from_stream(stream::iter([Ok(html.into())]).chain(pieces)),
                ));
            }
        }
        head.headers.remove(CONTENT_LENGTH);
        Ok(Response::from_parts(head, self.page(&html).into()))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_links_to_the_sites_root_move() {
        let mount = super::Mount { origin: "http://10.0.0.1:80", prefix: "/p" };
        for (page, expected) in [
            (r#"<a href="/a">/b</a><IMG alt='>' SRC=/c>"#, r#"<a href="/p/a">/b</a><IMG alt='>' SRC=/p/c>"#),
            ("<form action='http://10.0.0.1:80/a'>", "<form action='/p/a'>"),
            (r#"<script src="/a">'<a href="/b">'</script>"#, r#"<script src="/p/a">'<a href="/b">'</script>"#),
            (r#"<a href="a"><a href="//x/a"><a href="/p/a"><a href="http://10.0.0.1:8080/">"#, ""),
            (r#"href="/a" <!-- <a href="/a"> --><a title=' href="/a"'>"#, ""),
        ] {
            assert_eq!(
                String::from_utf8(mount.page(page.as_bytes())).unwrap(),
                if expected.is_empty() { page } else { expected }
            );
        }
    }
}
