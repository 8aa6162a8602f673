"""Labels in the images' own names, such as cat.12.jpg, by `data.label_pattern`."""

from trainer.data.listing import Listing, Sample, Skipped, Source, split_named, with_folder_splits
from trainer.data.naming.extras import extras
from trainer.data.naming.patterns import compiled, pattern_advice, read_name
from trainer.errors import InputError
from trainer.text import some

OVERRULES = ("folders",)


def evidence(source: Source) -> str | None:
    return "the labels in the file names" if source.settings.label_pattern else None


def read(source: Source) -> Listing:
    pattern = source.settings.label_pattern
    if not pattern:
        raise InputError(f"data.layout=file_names needs data.label_pattern. {pattern_advice(source.images)}".strip())
    listing, form, left_out = Listing(), compiled(pattern), extras(source)
    for name, blob in source.images.items():
        label, split = read_name(form, name)
        if name in left_out or not label:
            listing.unlabelled.append(Skipped(name, left_out.get(name, "its name does not fit data.label_pattern")))
        else:
            listing.samples.append(Sample(name, blob, label, split_named(split)))
    if not listing.samples:
        raise InputError(
            f"data.label_pattern={pattern} fits none of the images in {source.location} "
            f"({some(sorted(source.images), 3) or 'there are none'}). {pattern_advice(source.images)}".strip()
        )
    listing.samples = with_folder_splits(listing.samples, source.settings)
    return listing
