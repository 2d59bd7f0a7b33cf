"""`--processes N`. Each process predicts. The first, the keeper, also runs the jobs and makes every change."""
