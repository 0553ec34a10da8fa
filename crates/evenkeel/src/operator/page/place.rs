/// What the address bar asks for.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub search: String,
    pub controller: String,
    pub object: String,
    pub live: bool,
}

impl Place {
    pub fn parse(query: &str) -> Self {
        let mut place = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "search" => place.search = value.trim().into(),
                "controller" => place.controller = value.into(),
                "object" => place.object = value.into(),
                "live" => place.live = true,
                _ => {}
            }
        }
        place
    }

    pub fn of_object(&self, controller: &str, object: &str) -> Self {
        Self { controller: controller.into(), object: object.into(), live: self.live, ..Self::default() }
    }

    pub fn url(&self, json: bool) -> String {
        let path = match (json, self.object.is_empty()) {
            (false, true) => "./",
            (false, false) => "object",
            (true, true) => "api/overview",
            (true, false) => "api/object",
        };
        let live = if self.live && !json { "1" } else { "" };
        let pairs =
            [("controller", &*self.controller), ("object", &self.object), ("search", &self.search), ("live", live)];
        let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }
}
