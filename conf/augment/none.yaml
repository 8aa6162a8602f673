# Images are used as they are.
{}
