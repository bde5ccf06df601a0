//! `#[derive(FixedWidth)]`.

use crate::support::{Verbatim, batch, literal, local, mistake, optional};
use darling::{FromAttributes, FromMeta, util::Flag};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Data, DataEnum, DeriveInput, Expr, Fields, Lit, LitStr, RangeLimits, spanned::Spanned};

const MOST_DECIMALS: usize = 28;

#[derive(FromAttributes)]
#[darling(attributes(fixed))]
struct RecordOptions {
    tag: Option<LitStr>,
    length: Option<usize>,
    bytes: Flag,
}

#[derive(FromAttributes)]
#[darling(attributes(fixed))]
struct FieldOptions {
    at: Option<Verbatim>,
    width: Option<usize>,
    pad: Option<char>,
    align: Option<Align>,
    decimals: Option<usize>,
    format: Option<String>,
}

#[derive(Clone, Copy, PartialEq, FromMeta)]
enum Align {
    Left,
    Right,
}

/// A field and its position in the line. `start` counts from 0, and `end` is exclusive.
struct Slot<'a> {
    field: &'a syn::Field,
    options: FieldOptions,
    start: usize,
    end: usize,
}

pub fn expand(input: DeriveInput) -> darling::Result<TokenStream> {
    let (tag, methods) = match &input.data {
        _ if !input.generics.params.is_empty() => {
            return Err(mistake(&input.generics, "a fixed-width record cannot be generic"));
        }
        Data::Struct(data) if matches!(data.fields, Fields::Named(_)) => {
            of_struct(&input, &data.fields)?
        }
        Data::Enum(data) => of_enum(data)?,
        _ => {
            return Err(mistake(
                &input.ident,
                "a fixed-width record is a struct with named fields, or an enum of those",
            ));
        }
    };
    let (batch, name) = (batch(), &input.ident);
    let (consts, read, write, line) = (methods.consts, methods.read, methods.write, local("line"));
    Ok(quote! {
        const _: () = {
            #consts
            #[automatically_derived]
            #[allow(unused_mut)]
            impl #batch::FixedWidth for #name {
                const TAG: &'static str = #tag;

                #[inline]
                fn read(mut #line: #batch::fixed::LineIn<'_>) -> ::core::result::Result<Self, #batch::fixed::Flaw> {
                    #read
                }

                #[inline]
                fn write(&self, mut #line: #batch::fixed::LineOut<'_>) -> ::core::result::Result<(), #batch::WriteError> {
                    #write
                }
            }
        };
    })
}

struct Methods {
    consts: TokenStream,
    read: TokenStream,
    write: TokenStream,
}

fn of_enum(data: &DataEnum) -> darling::Result<(String, Methods)> {
    let mut variants = Vec::new();
    for variant in &data.variants {
        match &variant.fields {
            Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
                variants.push((&variant.ident, &fields.unnamed[0].ty))
            }
            _ => {
                return Err(mistake(
                    variant,
                    "each variant holds one struct with `#[fixed(tag = \"..\")]`, as in `Order(Order)`",
                ));
            }
        }
    }
    let (batch, line, record) = (batch(), local("line"), local("record"));
    let (names, types): (Vec<_>, Vec<_>) = variants.into_iter().unzip();
    let check = quote_spanned! {data.enum_token.span()=>
        const _: () = assert!(
            #batch::fixed::tags_differ(TAGS),
            "each variant's struct needs a `#[fixed(tag = \"..\")]` that does not start with another's"
        );
    };
    let methods = Methods {
        consts: quote!(const TAGS: &[&str] = &[#(<#types as #batch::FixedWidth>::TAG),*]; #check),
        read: quote! {
            #(if #line.starts_with(<#types as #batch::FixedWidth>::TAG) {
                return <#types as #batch::FixedWidth>::read(#line).map(Self::#names);
            })*
            ::core::result::Result::Err(#line.has_none_of(TAGS))
        },
        write: quote!(match *self { #(Self::#names(ref #record) => #batch::FixedWidth::write(#record, #line),)* }),
    };
    Ok((String::new(), methods))
}

fn of_struct(input: &DeriveInput, fields: &Fields) -> darling::Result<(String, Methods)> {
    let options = RecordOptions::from_attributes(&input.attrs)?;
    let tag = options.tag.as_ref().map(LitStr::value).unwrap_or_default();
    if !tag.is_ascii() {
        return Err(mistake(&options.tag, "a tag is ASCII"));
    }
    let slots = place(fields, tag.len())?;
    let end = slots.last().map_or(tag.len(), |last| last.end);
    let (length, counts_bytes) = (options.length.unwrap_or(end), options.bytes.is_present());
    if length < end {
        return Err(mistake(
            &input.ident,
            format!("its `length` is {length}, and its fields reach place {end}"),
        ));
    }
    let (batch, line, count) = (batch(), local("line"), slots.len());
    let described = slots.iter().map(describe);
    let reads = slots.iter().enumerate().map(|(index, Slot { field, .. })| {
        let (name, method) = (&field.ident, syn::Ident::new("field", field.ty.span()));
        quote!(#name: #line.#method(&SLOTS[#index])?)
    });
    let writes = slots.iter().enumerate().map(|(index, Slot { field, .. })| {
        let (name, method) = (&field.ident, syn::Ident::new("field", field.ty.span()));
        quote!(#line.#method(&LAYOUT, &SLOTS[#index], &self.#name)?;)
    });
    let methods = Methods {
        consts: quote! {
            const LAYOUT: #batch::fixed::Layout = #batch::fixed::Layout { tag: #tag, length: #length, counts_bytes: #counts_bytes };
            const SLOTS: [#batch::fixed::Slot; #count] = [#(#described),*];
        },
        read: quote! {
            #line.fit(&LAYOUT, &SLOTS)?;
            ::core::result::Result::Ok(Self { #(#reads),* })
        },
        write: quote! {
            #line.start(&LAYOUT);
            #(#writes)*
            #line.fill_to(#length);
            ::core::result::Result::Ok(())
        },
    };
    Ok((tag, methods))
}

/// Positions the fields, and sorts them from left to right. A field with a `width` follows the
/// field declared before it, or the tag.
fn place(fields: &Fields, tag_length: usize) -> darling::Result<Vec<Slot<'_>>> {
    let (mut slots, mut next) = (Vec::new(), tag_length);
    for field in fields {
        let options = FieldOptions::from_attributes(&field.attrs)?;
        let (start, end) = match (&options.at, options.width) {
            (Some(Verbatim(at)), None) => range(at)?,
            (None, Some(width @ 1..)) => (next, next.saturating_add(width)),
            _ => {
                return Err(mistake(
                    &field.ident,
                    "give it either `#[fixed(width = 8)]`, of at least 1, or `#[fixed(at = 1..=8)]`",
                ));
            }
        };
        check_options(field, &options)?;
        next = end;
        slots.push(Slot { field, options, start, end });
    }
    slots.sort_by_key(|slot| slot.start);
    let mut before = ("the tag".to_owned(), tag_length);
    for Slot { field, start, end, .. } in &slots {
        if *start < before.1 {
            let (other, until) = before;
            return Err(mistake(
                &field.ident,
                format!("it starts at place {}, and {other} reaches place {until}", start + 1),
            ));
        }
        before = (format!("`{}`", name_of(field)), *end);
    }
    Ok(slots)
}

fn range(at: &Expr) -> darling::Result<(usize, usize)> {
    let number = |bound: Option<&Expr>| match literal(bound?)? {
        Lit::Int(number) => number.base10_parse::<usize>().ok(),
        _ => None,
    };
    let places = match at {
        Expr::Range(range) if matches!(range.limits, RangeLimits::Closed(_)) => {
            number(range.start.as_deref()).zip(number(range.end.as_deref()))
        }
        single => number(Some(single)).map(|place| (place, place)),
    };
    let valid = places
        .filter(|&(first, last)| (1..=last).contains(&first))
        .map(|(first, last)| (first - 1, last));
    valid.ok_or_else(|| {
        mistake(at, "write the first and the last place, counting from 1, as in `at = 1..=8`")
    })
}

fn check_options(field: &syn::Field, options: &FieldOptions) -> darling::Result<()> {
    let problem = match *options {
        FieldOptions { pad: Some(pad), .. } if pad != ' ' && !pad.is_ascii_graphic() => {
            "`pad` is one visible ASCII character, or a space"
        }
        FieldOptions { pad: Some('0'), align: Some(Align::Left), .. } => {
            "zeros after a value would change it; remove `align`"
        }
        FieldOptions { pad: Some('1'..='9'), .. } => {
            "a digit other than 0 cannot be told from the value"
        }
        FieldOptions { pad: Some(pad), align: None, .. } if pad != '0' && pad != ' ' => {
            "say which side the value is on, with `align = \"left\"` or `align = \"right\"`"
        }
        FieldOptions { decimals: Some(decimals), .. } if decimals > MOST_DECIMALS => {
            "a number has at most 28 decimals"
        }
        FieldOptions { decimals: Some(_), format: Some(_), .. } => {
            "`decimals` is for a number and `format` for a date; keep one"
        }
        _ => return Ok(()),
    };
    Err(mistake(&field.ident, problem))
}

fn name_of(field: &syn::Field) -> String {
    field.ident.as_ref().map(|name| syn::ext::IdentExt::unraw(name).to_string()).unwrap_or_default()
}

fn describe(Slot { field, options, start, end }: &Slot<'_>) -> TokenStream {
    let (batch, name, pad, decimals) =
        (batch(), name_of(field), options.pad.unwrap_or(' '), options.decimals.unwrap_or(0));
    let is_right =
        options.align.map(|align| align == Align::Right).or((pad == '0').then_some(true));
    let (is_right, format) = (
        optional(is_right.map(|side| quote!(#side))),
        optional(options.format.as_ref().map(|format| quote!(#format))),
    );
    quote!(#batch::fixed::Slot { name: #name, start: #start, end: #end, pad: #pad, is_right: #is_right, decimals: #decimals, date_format: #format })
}
