/// How much of an object is asked for. A list needs another metadata type than a get or a watch, and the wrong one
/// fails in silence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Whole,
    Metadata,
    MetadataList,
}

impl Shape {
    /// What follows the media type in an `Accept` header.
    pub fn parameters(self) -> &'static str {
        match self {
            Self::Whole => "",
            Self::Metadata => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            Self::MetadataList => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        }
    }

    pub fn of_object(metadata_only: bool) -> Self {
        if metadata_only { Self::Metadata } else { Self::Whole }
    }

    pub fn of_list(metadata_only: bool) -> Self {
        if metadata_only { Self::MetadataList } else { Self::Whole }
    }
}
