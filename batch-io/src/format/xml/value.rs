//! Hands an element to the user's type. Attributes and child elements are both fields.

use super::tree::Tree;
use crate::{
    dialect::Dialect,
    error::Flaw,
    value::{
        field::{Field, delegate, is_spelled},
        members::{Members, Variant, visit_all},
        names::variant_for,
    },
};
use serde::{
    Deserializer,
    de::{Error, Visitor},
};

/// The field that takes an element's own text.
const TEXT: &str = "$text";

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub tree: &'a Tree,
    /// The sibling nodes with one name. Only a list field accepts more than one node.
    pub nodes: &'a [usize],
    pub dialect: &'a Dialect,
    /// Whether this value is only the element's text, without its attributes and children.
    pub is_text: bool,
}

impl Element<'_> {
    fn only(self) -> Result<usize, Flaw> {
        match *self.nodes {
            [only] => Ok(only),
            _ => Err(Flaw::custom(format_args!(
                "it is there {} times, and the field takes one",
                self.nodes.len()
            ))),
        }
    }

    fn scalar<T>(self, read: impl FnOnce(Field<'_>) -> Result<T, Flaw>) -> Result<T, Flaw> {
        let node = self.only()?;
        if self.tree.nodes[node].has_elements {
            return Err(Flaw::custom("it has elements inside it, and must be a single value"));
        }
        read(Field::typed(self.tree.text(node), self.dialect))
    }

    fn has_parts(self) -> bool {
        !self.is_text && self.nodes.iter().any(|&node| self.tree.children(node).next().is_some())
    }
}

impl<'de> Deserializer<'de> for Element<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.nodes.len() {
            _ if is_spelled::<V::Value>() => self.deserialize_str(visitor),
            1 if self.has_parts() => self.deserialize_map(visitor),
            1 => self.scalar(|field| field.deserialize_any(visitor)),
            _ => self.deserialize_seq(visitor),
        }
    }

    delegate!(scalars through scalar, and deserialize_char deserialize_str deserialize_string deserialize_identifier);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.nodes {
            &[only] if !self.has_parts() && !self.tree.nodes[only].has_elements => {
                let field = Field::typed(self.tree.text(only), self.dialect);
                if field.is_blank_for::<V::Value>() {
                    visitor.visit_none()
                } else {
                    field.unless_null(self, visitor)
                }
            }
            _ => visitor.visit_some(self),
        }
    }

    delegate!(newtypes);

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visit_all(self.nodes.chunks(1).map(|nodes| Self { nodes, ..self }), visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let (tree, node) = (self.tree, self.only()?);
        let mut children: Vec<_> = tree.children(node).collect();
        // Sort to group children with the same name. If the children match the fields in order, no name is repeated.
        if !children.iter().map(|&child| tree.name(child)).eq(fields.iter().copied()) {
            children.sort_by_key(|&child| tree.name(child));
        }
        let same_name = children.chunk_by(|&one, &other| tree.name(one) == tree.name(other));
        let mut members = Vec::with_capacity(children.len() + 1);
        members.extend(
            same_name.map(|nodes| {
                (tree.name(nodes[0]).into(), Element { nodes, is_text: false, ..self })
            }),
        );
        if tree.nodes[node].is_mixed || !tree.text(node).trim_ascii().is_empty() {
            let name = if fields.contains(&"$value") { "$value" } else { TEXT };
            members.push((name.into(), Element { is_text: true, ..self }));
        }
        visitor.visit_map(Members::new(&members, fields))
    }

    /// For a whole record, the element's name is the variant. For a field, the variant is the name of its only child
    /// element, or else its text.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let node = self.only()?;
        let mut elements =
            self.tree.children(node).filter(|&child| !self.tree.name(child).starts_with('@'));
        let content = match (node, elements.next(), elements.next()) {
            (0, ..) => 0,
            (_, Some(child), None) => child,
            _ => return self.scalar(|field| field.deserialize_enum(name, variants, visitor)),
        };
        visitor.visit_enum(Variant(
            variant_for(self.tree.name(content), variants),
            Element { nodes: &[content], ..self },
        ))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! { bytes byte_buf unit_struct tuple_struct }
}
