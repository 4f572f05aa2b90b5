// `picket image`: listing, pulling and removing the images in the store.
#pragma once

// Takes its own name as argv[0]. Gives an exit status, or a negative errno once it has logged the
// cause.
long command_image(int argc, char **argv);
