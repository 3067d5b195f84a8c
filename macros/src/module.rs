//! `module!`: the dispatch, the kernels, and the host's description of both.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, Meta, Token, Type, Visibility, parse_quote};

pub struct Module {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    name: Ident,
    tasks: Vec<Type>,
}

impl Parse for Module {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let (visibility, name) = (input.parse()?, input.parse()?);
        input.parse::<Token![:]>().map_err(|error| {
            syn::Error::new(error.span(), "write `module!(pub NAME: first, second)`")
        })?;
        let mut tasks = vec![parse_quote!(::perennial::__private::abi::Exchange)];
        tasks.extend(Punctuated::<Type, Token![,]>::parse_terminated(input)?);
        Ok(Self {
            attributes,
            visibility,
            name,
            tasks,
        })
    }
}

impl Module {
    pub fn expand(self) -> TokenStream {
        let Self {
            attributes,
            visibility,
            name,
            tasks,
        } = self;
        let abi = quote!(::perennial::__private::abi);
        let manifest = quote!(::perennial::__private::manifest);
        let indices: Vec<u32> = (0..).take(tasks.len()).collect();
        let spliced = indices.len() as u32;
        let kernels = indices
            .iter()
            .map(|index| format_ident!("perennial_task_{index}"));
        let variable = format!("PERENNIAL_PTX_{name}");
        let ptx = match std::env::var_os(&variable) {
            Some(_) => quote!(::core::option::Option::Some(::core::include_str!(
                ::core::env!(#variable)
            ))),
            None => quote!(::core::option::Option::None),
        };
        // The builder lists the conditions that the tasks test, and that are false on the GPU.
        let unset = std::env::var(format!("PERENNIAL_UNSET_{name}")).unwrap_or_default();
        let unset = Punctuated::<Meta, Token![,]>::parse_terminated.parse_str(&unset);
        let agreement = unset.into_iter().flatten().map(|cfg| {
            let message = format!(
                "the host and the GPU would run different code: the tasks test `cfg({})`, which is \
                 set for the host alone. Make it a feature, or set it with `--cfg` in RUSTFLAGS",
                quote!(#cfg)
            );
            quote!(#[cfg(#cfg)] ::core::compile_error!(#message);)
        });
        let common = quote! {
            struct PerennialTasks;

            // SAFETY: the indices are those of the list that the host is given.
            unsafe impl #abi::Tasks for PerennialTasks {
                #[inline(always)]
                unsafe fn visit(index: u32, visitor: &mut impl #abi::Visitor) {
                    match index {
                        // SAFETY: the caller readied the visitor for the task at `index`, which is this one.
                        #(#indices => unsafe { visitor.visit::<#tasks>() },)*
                        // SAFETY: the caller readied the visitor for a spliced kernel, which has this index.
                        #spliced => unsafe { visitor.visit_spliced() },
                        // SAFETY: the caller promises that the index is one of those. Saying so spares
                        // each step a test.
                        _ => unsafe { ::core::hint::unreachable_unchecked() },
                    }
                }
            }

            const PERENNIAL_TASKS: &[#manifest::TaskInfo] = &[#(#manifest::TaskInfo::of::<#tasks>()),*];
        };
        quote! {
            #[cfg(not(target_os = "cuda"))]
            #(#attributes)*
            #visibility static #name: ::perennial::Module = {
                #[allow(unexpected_cfgs)]
                const _: () = { #(#agreement)* };
                #common
                // SAFETY: the list and the dispatch were both written from the same tasks, in order.
                unsafe { ::perennial::Module::from_parts::<PerennialTasks>(PERENNIAL_TASKS, #ptx) }
            };

            #[cfg(target_os = "cuda")]
            const _: () = {
                #common

                const PERENNIAL_BYTES: usize = #manifest::write::<0>(PERENNIAL_TASKS).1;
                #[unsafe(export_name = "perennial_manifest")]
                static PERENNIAL_MANIFEST: [u8; PERENNIAL_BYTES] = #manifest::write(PERENNIAL_TASKS).0;

                #[unsafe(no_mangle)]
                unsafe extern "ptx-kernel" fn perennial_resident(launch: #abi::Launch) {
                    // SAFETY: the host compares the manifest with its own before it launches this.
                    unsafe { ::perennial::__private::run::<PerennialTasks>(launch) }
                }

                #[unsafe(no_mangle)]
                unsafe extern "C" fn perennial_kernel_failed(message: *const u8, file: *const u8, line: u32) {
                    // SAFETY: only spliced code calls this, with the arguments of a failed `assert`.
                    unsafe { #abi::spliced_failure(message, file, line) }
                }

                #(
                    #[unsafe(no_mangle)]
                    unsafe extern "ptx-kernel" fn #kernels(
                        arguments: #abi::Plain<{ (<#tasks as #abi::Task>::ARGUMENTS + 1).next_multiple_of(16) }>,
                        iteration: u32,
                    ) {
                        // SAFETY: the host lays out the arguments as it does for a step.
                        unsafe { #abi::plain::<#tasks, _>(&arguments, iteration) }
                    }
                )*
            };
        }
    }
}
